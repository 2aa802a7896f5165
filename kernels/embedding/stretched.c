#include "vector/vector.h"

enum { TILE_ROWS = 64 };

/* The two lines of the table that are nearest to a place, and their shares. */
typedef struct {
    size_t line[2];
    float share[2];
} neighbours;

static float last_of(const uint32_t *places, size_t rows) {
    size_t last = 1;
    for (size_t row = 0; row < rows; row++) last = kc_max(last, places[row]);
    return (float)last;
}

static neighbours neighbours_of(uint32_t place, float last, size_t side) {
    float at = (float)place * (float)(side - 1) / last;
    size_t below = (size_t)at;
    float beyond = at - (float)below;
    return (neighbours){{kc_min(below, side - 1), kc_min(below + 1, side - 1)}, {1 - beyond, beyond}};
}

void kc_stretched_embedding(float *out, const uint32_t *y, const uint32_t *x, const float *table, size_t rows,
                            size_t width, size_t side, kc_work *work) {
    float last_y = 0, last_x = 0;
    KC_FOR_TILES(tile, work, kc_ceil_div(rows, TILE_ROWS)) {
        if (!last_y) last_y = last_of(y, rows), last_x = last_of(x, rows);
        for (size_t row = tile * TILE_ROWS; row < kc_min(rows, (tile + 1) * TILE_ROWS); row++) {
            neighbours down = neighbours_of(y[row], last_y, side), across = neighbours_of(x[row], last_x, side);
            for (size_t at = 0; at < width; at += KC_LANES) {
                vf sum = f_splat(0);
                KC_UNROLL for (int i = 0; i < 4; i++) {
                    const float *cell = table + (down.line[i / 2] * side + across.line[i % 2]) * width;
                    sum = f_fma(f_load_some(cell + at, width - at), f_splat(down.share[i / 2] * across.share[i % 2]), sum);
                }
                f_store_some(out + row * width + at, sum, width - at);
            }
        }
    }
}
