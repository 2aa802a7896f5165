/* The GEMV and the GEMM of one float type, which the including file names as TYPE. */
#include "linear/widened.h"

enum { GEMV_MAX_ROWS = 8, GEMM_BLOCK_ROWS = 264 };

typedef struct {
    kc_widened wide;
    float sums[GEMM_BLOCK_ROWS][KC_FLOAT_PANEL];
} gemm_scratch;

_Static_assert(sizeof(gemm_scratch) <= 98 * 1024, "the maps ask for this much scratch");

/* Depths `at` to `at + count` of some rows, against one panel. */
KC_INLINE kc_product product_of(float *sums, const float *x, const uint8_t *panel, size_t rows, size_t depth, size_t at,
                                size_t count) {
    return (kc_product){
        .sums = sums, .sums_stride = KC_FLOAT_PANEL, .a = x + at, .a_stride = depth,
        .b = panel + at * KC_FLOAT_PANEL * kc_float_bytes(TYPE), .b_stride = KC_FLOAT_PANEL,
        .rows = rows, .columns = KC_FLOAT_PANEL, .depth = kc_min(count, depth - at), .from_zero = !at,
    };
}

static void store_panel(float *y, const float *sums, size_t rows, size_t columns, size_t panel) {
    size_t column = panel * KC_FLOAT_PANEL, bytes = kc_min(KC_FLOAT_PANEL, columns - column) * sizeof *y;
    for (size_t row = 0; row < rows; row++) memcpy(y + row * columns + column, sums + row * KC_FLOAT_PANEL, bytes);
}

static void gemv(float *y, const float *x, const uint8_t *weights, size_t rows, size_t columns, size_t depth,
                 kc_work *work) {
    /* Short enough to stay cached where the rows or the columns take several passes. */
    size_t line_bytes = KC_FLOAT_PANEL * kc_float_bytes(TYPE), count = KC_WINDOW / 2 / line_bytes;
    kc_stream stream = {0};
    KC_FOR_TILES(panel, work, rows ? kc_ceil_div(columns, KC_FLOAT_PANEL) : 0) {
        _Alignas(KC_LINE) float sums[GEMV_MAX_ROWS * KC_FLOAT_PANEL];
        for (size_t at = 0; at < depth; at += count) {
            kc_product product = product_of(sums, x, weights + panel * depth * line_bytes, rows, depth, at, count);
            kc_stream_seek(product.stream = &stream, product.b);
            kc_multiply(TYPE, KC_FETCH_B, &product);
        }
        store_panel(y, sums, rows, columns, panel);
    }
}

static void gemm(float *y, const float *x, const uint8_t *weights, size_t rows, size_t columns, size_t depth,
                 gemm_scratch *scratch, kc_work *work) {
    if (rows <= GEMV_MAX_ROWS) { /* too few to repay widening */
        gemv(y, x, weights, rows, columns, depth, work);
        return;
    }
    size_t line_bytes = KC_FLOAT_PANEL * kc_float_bytes(TYPE), panels = kc_ceil_div(columns, KC_FLOAT_PANEL);
    size_t block_rows = kc_round_up(kc_ceil_div(rows, kc_ceil_div(rows, GEMM_BLOCK_ROWS)), KC_PRODUCT_ROWS);
    KC_FOR_TILES(tile, work, kc_ceil_div(rows, block_rows) * panels) {
        size_t row = tile / panels * block_rows, count = kc_min(block_rows, rows - row), panel = tile % panels;
        for (size_t at = 0; at < depth; at += KC_WIDE_DEPTH) {
            kc_product product = product_of(scratch->sums[0], x + row * depth, weights + panel * depth * line_bytes,
                                            count, depth, at, KC_WIDE_DEPTH);
            kc_upcoming next = {(const uint8_t *)product.b + product.depth * line_bytes, KC_WIDE_DEPTH * line_bytes};
            kc_multiply_widened(TYPE, product, &scratch->wide, next);
        }
        store_panel(y + row * columns, scratch->sums[0], count, columns, panel);
    }
}

#include "linear/providers.h"
