/* A product with many rows. Widening FP16 takes the multipliers' time, so each block of `b` is widened just once. */
#ifndef KC_WIDENED_H
#define KC_WIDENED_H

#include "linear/float_tile.h"

enum { KC_WIDE_COLUMNS = 64, KC_WIDE_DEPTH = 128 };

typedef struct {
    _Alignas(KC_LINE) float block[KC_WIDE_DEPTH][KC_WIDE_COLUMNS];
} kc_widened;

/* Memory that is wanted after this product, and is fetched a little at a time during it. */
typedef struct {
    const void *start;
    size_t bytes;
} kc_upcoming;

static void multiply_floats(const kc_product *product) { kc_multiply(KC_F32, KC_FETCH_A, product); }

KC_INLINE void kc_multiply_widened(kc_float_type type, kc_product whole, kc_widened *wide, kc_upcoming upcoming) {
    size_t element = kc_float_bytes(type), fetched = 0, due = 0;
    size_t blocks = kc_ceil_div(whole.columns, KC_WIDE_COLUMNS) * kc_ceil_div(whole.depth, KC_WIDE_DEPTH);
    size_t share = kc_ceil_div(upcoming.bytes, blocks * kc_ceil_div(whole.rows, KC_PRODUCT_ROWS));
    for (size_t column = 0; column < whole.columns; column += KC_WIDE_COLUMNS)
        for (size_t at = 0; at < whole.depth; at += KC_WIDE_DEPTH) {
            kc_product part = whole;
            part.b = wide->block;
            part.b_stride = KC_WIDE_COLUMNS;
            part.columns = kc_min(KC_WIDE_COLUMNS, whole.columns - column);
            part.depth = kc_min(KC_WIDE_DEPTH, whole.depth - at);
            part.from_zero = whole.from_zero && !at;
            for (size_t i = 0; i < part.depth; i++) {
                const uint8_t *from = (const uint8_t *)whole.b + ((at + i) * whole.b_stride + column) * element;
                for (size_t j = 0; j < part.columns; j += KC_LANES)
                    f_store(&wide->block[i][j], kc_load_floats(type, from + j * element));
            }
            for (size_t row = 0; row < whole.rows; row += KC_PRODUCT_ROWS) {
                for (due += share; fetched < due; fetched += KC_CACHE_LINE) kc_prefetch(upcoming.start, fetched);
                part.sums = whole.sums + row * whole.sums_stride + column;
                part.a = whole.a + row * whole.a_stride + at;
                part.rows = kc_min(KC_PRODUCT_ROWS, whole.rows - row);
                multiply_floats(&part);
            }
        }
}

#endif
