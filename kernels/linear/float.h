/* The GEMV and the GEMM of one float type, which the including file names as TYPE. */
#include "linear/float_tile.h"

enum { GEMV_MAX_ROWS = 8, GEMM_BLOCK_ROWS = 132, DEPTH_BLOCK_BYTES = 512 };

static void multiply_streaming(const kc_product *product) { kc_multiply(TYPE, true, product); }
static void multiply_cached(const kc_product *product) { kc_multiply(TYPE, false, product); }

/* `sums` has room for `block_rows` rows of a panel. */
static void linear(float *y, const float *x, const uint8_t *weights, size_t rows, size_t columns, size_t depth,
                   float *sums, size_t block_rows, kc_work *work) {
    size_t panels = kc_ceil_div(columns, KC_FLOAT_PANEL), depth_block = DEPTH_BLOCK_BYTES / kc_float_bytes(TYPE);
    KC_FOR_TILES(tile, work, kc_ceil_div(rows, block_rows) * panels) {
        size_t row = tile / panels * block_rows, count = kc_min(block_rows, rows - row), panel = tile % panels;
        size_t leading = kc_min(count, KC_PRODUCT_ROWS), column = panel * KC_FLOAT_PANEL;
        for (size_t at = 0; at < depth; at += depth_block) {
            kc_product product = {
                .sums = sums, .sums_stride = KC_FLOAT_PANEL,
                .a = x + row * depth + at, .a_stride = depth,
                .b = weights + (panel * depth + at) * KC_FLOAT_PANEL * kc_float_bytes(TYPE), .b_stride = KC_FLOAT_PANEL,
                .rows = leading, .columns = KC_FLOAT_PANEL, .depth = kc_min(depth_block, depth - at), .from_zero = !at,
            };
            multiply_streaming(&product); /* the leading rows bring the weights into the cache for the rest */
            product.sums += leading * KC_FLOAT_PANEL;
            product.a += leading * depth;
            product.rows = count - leading;
            multiply_cached(&product);
        }
        for (size_t r = 0; r < count; r++)
            memcpy(y + (row + r) * columns + column, sums + r * KC_FLOAT_PANEL, kc_min(KC_FLOAT_PANEL, columns - column) * sizeof *y);
    }
}

#define KC_LINEAR_PROVIDERS(gemv_symbol, gemm_symbol)                                                             \
    void gemv_symbol(float *y, const void *x, const void *weights, size_t rows, size_t columns, size_t depth,     \
                     kc_work *work) {                                                                             \
        _Alignas(KC_LINE) float sums[GEMV_MAX_ROWS * KC_FLOAT_PANEL];                                             \
        linear(y, x, weights, rows, columns, depth, sums, GEMV_MAX_ROWS, work);                                   \
    }                                                                                                             \
    void gemm_symbol(float *y, const void *x, const void *weights, size_t rows, size_t columns, size_t depth,     \
                     void *scratch, kc_work *work) {                                                              \
        linear(y, x, weights, rows, columns, depth, scratch, GEMM_BLOCK_ROWS, work);                              \
    }
