/* A small product of FP32 rows and a float matrix, shared by linear layers and attention.
 * Each output is one chain of fused multiply-adds in depth order, so its bits do not depend on the tiling. */
#ifndef KC_FLOAT_TILE_H
#define KC_FLOAT_TILE_H

#include "layout/weights.h"

enum { KC_PRODUCT_ROWS = 6, KC_PRODUCT_VECTORS = 8 };

/* sums[row][column] += a[row][i] * b[i][column]. Strides count elements; `columns` is a multiple of 16. */
typedef struct {
    float *sums;
    const float *a;
    const void *b;
    size_t sums_stride, a_stride, b_stride;
    size_t rows, columns, depth;
    bool from_zero; /* ignores what `sums` holds */
} kc_product;

KC_INLINE void product_tile(kc_float_type type, bool streaming, int rows, int vectors, const kc_product *product,
                            size_t row, size_t column) {
    size_t element = kc_float_bytes(type), a_stride = product->a_stride, b_step = product->b_stride * element;
    float *out = product->sums + row * product->sums_stride + column;
    const float *a = product->a + row * a_stride, *end = a + product->depth;
    const uint8_t *b = (const uint8_t *)product->b + column * element;
    vf sums[KC_PRODUCT_ROWS][KC_PRODUCT_VECTORS];
    KC_UNROLL for (int r = 0; r < rows; r++)
        KC_UNROLL for (int v = 0; v < vectors; v++)
            sums[r][v] = product->from_zero ? f_splat(0) : f_load(out + (size_t)r * product->sums_stride + v * KC_LANES);
    for (; a < end; a++, b += b_step) {
        vf across[KC_PRODUCT_VECTORS];
        KC_UNROLL for (int v = 0; v < vectors; v++) {
            size_t offset = (size_t)v * KC_LANES * element;
            if (streaming && offset % KC_CACHE_LINE == 0) kc_prefetch(b, KC_PREFETCH_BYTES + offset);
            across[v] = kc_load_floats(type, b + offset);
        }
        KC_UNROLL for (int r = 0; r < rows; r++) {
            vf down = f_splat(a[(size_t)r * a_stride]);
            KC_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = f_fma(down, across[v], sums[r][v]);
        }
    }
    KC_UNROLL for (int r = 0; r < rows; r++)
        KC_UNROLL for (int v = 0; v < vectors; v++) f_store(out + (size_t)r * product->sums_stride + v * KC_LANES, sums[r][v]);
}

/* `type` and `streaming` are constants. A streaming product reads `b` from memory rather than from a cache. */
KC_INLINE void kc_multiply(kc_float_type type, bool streaming, const kc_product *product) {
    for (size_t row = 0; row < product->rows; row += KC_PRODUCT_ROWS)
        KC_UNROLL for (int rows = 1; rows <= KC_PRODUCT_ROWS; rows++) {
            if (kc_min(product->rows - row, KC_PRODUCT_ROWS) != (size_t)rows) continue;
            size_t column = 0;
            KC_UNROLL for (int halvings = 0; halvings < 4; halvings++) {
                int vectors = KC_PRODUCT_VECTORS >> halvings;
                size_t width = (size_t)vectors * KC_LANES;
                bool fits = rows * vectors <= KC_REGISTERS * 3 / 4, covered = width < 16 && rows * vectors * 2 <= KC_REGISTERS * 3 / 4 && halvings;
                if (!fits || covered) continue;
                for (; column + width <= product->columns; column += width)
                    product_tile(type, streaming, rows, vectors, product, row, column);
            }
        }
}

#endif
