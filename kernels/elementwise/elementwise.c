#include "elementwise/tiles.h"
#include "quantize/chunk.h"

/* Sets y[i] to `expression`, in which a and b are the inputs' vectors at i. */
#define ELEMENTWISE(first, second, expression)                                                            \
    KC_FOR_TILES(tile, work, kc_ceil_div(rows * width, KC_TILE_FLOATS))                                   \
        for (size_t at = tile * KC_TILE_FLOATS, end = kc_min(rows * width, at + KC_TILE_FLOATS); at < end; at += KC_LANES) { \
            vf a = f_load_some(first + at, end - at), b __attribute__((unused)) = f_load_some(second + at, end - at);       \
            f_store_some(y + at, expression, end - at);                                                   \
        }

void kc_add(float *y, const float *left, const float *right, size_t rows, size_t width, kc_work *work) {
    ELEMENTWISE(left, right, f_add(a, b))
}

void kc_mul(float *y, const float *left, const float *right, size_t rows, size_t width, kc_work *work) {
    ELEMENTWISE(left, right, f_mul(a, b))
}

void kc_silu_rows(float *y, const float *x, size_t rows, size_t width, kc_work *work) {
    ELEMENTWISE(x, x, kc_silu(a))
}

void kc_silu_mul(float *y, const float *gate, const float *up, size_t rows, size_t width, kc_work *work) {
    ELEMENTWISE(gate, up, f_mul(kc_silu(a), b))
}

void kc_silu_mul_quantize(void *y, const float *gate, const float *up, size_t rows, size_t width,
                          kc_activation_type type, kc_work *work) {
    KC_FOR_ROW_CHUNKS(row, chunk, work, rows, width) {
        _Alignas(64) float gated[KC_CHUNK];
        size_t first = row * width + chunk * KC_CHUNK, count = kc_min(KC_CHUNK, width - chunk * KC_CHUNK);
        for (size_t at = 0; at < count; at += KC_LANES)
            f_store(gated + at, f_mul(kc_silu(f_load(gate + first + at)), f_load(up + first + at)));
        kc_quantize_chunk(type, y, chunk * rows + row, gated, count);
    }
}
