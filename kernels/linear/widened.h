/* A product with many rows. Widening FP16 takes the multipliers' time, so each block of `b` is widened just once,
 * into groups of columns that a tile reads front to back. */
#ifndef KC_WIDENED_H
#define KC_WIDENED_H

#include "linear/float_tile.h"

enum { KC_WIDE_COLUMNS = 64, KC_WIDE_DEPTH = 128 };

typedef struct {
    _Alignas(KC_LINE) float block[KC_WIDE_COLUMNS / KC_GROUP][KC_WIDE_DEPTH][KC_GROUP];
} kc_widened;

/* Memory that is wanted after this product, and is fetched a little at a time during it. */
typedef struct {
    const void *start;
    size_t bytes;
} kc_upcoming;

/* One wide group has the time to fetch the next rows of `a` as it goes. Narrow ones do it beforehand, a part each. */
enum { GROUPS = KC_WIDE_COLUMNS / KC_GROUP, LINE_FLOATS = KC_CACHE_LINE / sizeof(float) };

static void multiply_floats(const kc_product *product) {
    kc_multiply(KC_F32, GROUPS == 1 ? KC_FETCH_A : KC_FETCH_NOTHING, product);
}

/* Up to six rows against a widened block. */
KC_INLINE void multiply_groups(kc_product part, const kc_widened *wide) {
    for (size_t group = 0, columns = part.columns; group * KC_GROUP < columns; group++, part.sums += KC_GROUP) {
        for (size_t at = group * LINE_FLOATS; GROUPS > 1 && at < part.depth; at += GROUPS * LINE_FLOATS)
            KC_UNROLL for (size_t later = KC_PRODUCT_ROWS; later < 2 * KC_PRODUCT_ROWS; later++)
                kc_prefetch(part.a, (later * part.a_stride + at) * sizeof(float));
        part.b = wide->block[group];
        part.columns = kc_min(KC_GROUP, columns - group * KC_GROUP);
        if (GROUPS > 1 && part.rows == KC_PRODUCT_ROWS) kc_multiply_group(&part);
        else multiply_floats(&part);
    }
}

KC_INLINE void kc_multiply_widened(kc_float_type type, kc_product whole, kc_widened *wide, kc_upcoming upcoming) {
    size_t element = kc_float_bytes(type), fetched = 0, due = 0;
    size_t blocks = kc_ceil_div(whole.columns, KC_WIDE_COLUMNS) * kc_ceil_div(whole.depth, KC_WIDE_DEPTH);
    size_t share = kc_ceil_div(upcoming.bytes, blocks * kc_ceil_div(whole.rows, KC_PRODUCT_ROWS));
    for (size_t column = 0; column < whole.columns; column += KC_WIDE_COLUMNS)
        for (size_t at = 0; at < whole.depth; at += KC_WIDE_DEPTH) {
            kc_product part = whole;
            part.b_stride = KC_GROUP;
            part.columns = kc_min(KC_WIDE_COLUMNS, whole.columns - column);
            part.depth = kc_min(KC_WIDE_DEPTH, whole.depth - at);
            part.from_zero = whole.from_zero && !at;
            for (size_t i = 0; i < part.depth; i++) {
                const uint8_t *from = (const uint8_t *)whole.b + ((at + i) * whole.b_stride + column) * element;
                for (size_t j = 0; j < part.columns; j += KC_PANEL) {
                    float *to = &wide->block[j / KC_GROUP][i][j % KC_GROUP];
                    KC_UNROLL for (size_t lane = 0; lane < KC_PANEL; lane += KC_LANES)
                        f_store(to + lane, kc_load_floats(type, from + (j + lane) * element));
                }
            }
            for (size_t row = 0; row < whole.rows; row += KC_PRODUCT_ROWS) {
                for (due += share; fetched < due; fetched += KC_CACHE_LINE) kc_prefetch(upcoming.start, fetched);
                part.sums = whole.sums + row * whole.sums_stride + column;
                part.a = whole.a + row * whole.a_stride + at;
                part.rows = kc_min(KC_PRODUCT_ROWS, whole.rows - row);
                multiply_groups(part, wide);
            }
        }
}

#endif
