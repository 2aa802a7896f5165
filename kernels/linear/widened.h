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

/* Narrow groups fetch the next rows of `a` beforehand, a part each. */
enum { GROUPS = KC_WIDE_COLUMNS / KC_GROUP, LINE_FLOATS = KC_CACHE_LINE / sizeof(float) };

/* How many lines of a widened block some lines of `b` become. That is also how many words of `a` meet them. */
KC_INLINE size_t kc_wide_lines(kc_element type, size_t lines) {
    return type & KC_PAIRED ? kc_ceil_div(lines, 2) : lines * (size_t)kc_parts(type);
}

/* How many lines of `b` fill a block. */
KC_INLINE size_t kc_block_lines(kc_element type) { return 2 * KC_WIDE_DEPTH / kc_wide_lines(type, 2); }

/* Up to six rows against a block whose groups lie `step` words apart. */
KC_INLINE void multiply_groups(kc_element type, kc_product part, size_t step) {
    const float *block = part.b;
    bool is_near = kc_kind(type) >= KC_I16_PAIRS; /* attention has just written its left operands */
    bool fetches_a = !KC_GROUP_FETCHES_A && !is_near;
    for (size_t group = 0, columns = part.columns; group * KC_GROUP < columns; group++, part.sums += KC_GROUP) {
        for (size_t at = group * LINE_FLOATS; fetches_a && at < part.depth; at += GROUPS * LINE_FLOATS)
            KC_UNROLL for (size_t later = KC_PRODUCT_ROWS; later < 2 * KC_PRODUCT_ROWS; later++)
                kc_prefetch(part.a, (later * part.a_stride + at) * sizeof(float));
        part.b = block + group * step;
        part.columns = kc_min(KC_GROUP, columns - group * KC_GROUP);
        bool is_whole = part.rows == KC_PRODUCT_ROWS && part.columns == KC_GROUP;
        kc_multiply_group(type, is_whole && (is_near || !KC_GROUP_FETCHES_A), &part);
    }
}

/* 16 columns of one line, or of two that are to be paired. `next` is NULL after the last. */
KC_INLINE void widen_panel(kc_element type, float *to, const uint8_t *from, const uint8_t *next) {
    KC_UNROLL for (size_t lane = 0; lane < KC_PANEL; lane += KC_LANES)
        KC_UNROLL for (int part = 0; part < kc_parts(type); part++) {
            size_t at = lane * kc_element_bytes(type);
            vf words = kc_load_part(type, from + at, part);
            if (type & KC_PAIRED) words = kc_bf16_pair(words, next ? kc_load_part(type, next + at, 0) : f_splat(0));
            f_store(to + part * KC_GROUP + lane, words);
        }
}

/* Some `lines` and `columns` of `b`, from line `at` and column `first` on. */
KC_INLINE void widen(kc_element type, kc_widened *wide, const kc_product *whole, size_t at, size_t lines, size_t first,
                     size_t columns) {
    for (size_t line = 0; line < lines; line += type & KC_PAIRED ? 2 : 1)
        for (size_t column = 0; column < columns; column += KC_PANEL) {
            float *to = &wide->block[column / KC_GROUP][kc_wide_lines(type, line)][column % KC_GROUP];
            const uint8_t *next = line + 1 < lines ? kc_element_at(type, whole, at + line + 1, first + column) : NULL;
            widen_panel(type, to, kc_element_at(type, whole, at + line, first + column), next);
        }
}

KC_INLINE void kc_multiply_widened(kc_element type, kc_product whole, kc_widened *wide, kc_upcoming upcoming) {
    size_t fetched = 0, due = 0;
    size_t blocks = kc_ceil_div(whole.columns, KC_WIDE_COLUMNS) * kc_ceil_div(whole.depth, kc_block_lines(type));
    size_t share = kc_ceil_div(upcoming.bytes, blocks * kc_ceil_div(whole.rows, KC_PRODUCT_ROWS));
    for (size_t column = 0; column < whole.columns; column += KC_WIDE_COLUMNS)
        for (size_t at = 0; at < whole.depth; at += kc_block_lines(type)) {
            size_t lines = kc_min(kc_block_lines(type), whole.depth - at);
            kc_product part = whole;
            part.b_stride = KC_GROUP;
            part.columns = kc_min(KC_WIDE_COLUMNS, whole.columns - column);
            part.depth = kc_wide_lines(type, lines);
            part.from_zero = whole.from_zero && !at;
            bool is_ready = type == KC_I16_PAIRS;
            if (!is_ready) widen(type, wide, &whole, at, lines, column, part.columns);
            part.b = is_ready ? kc_element_at(type, &whole, at, column) : (const uint8_t *)wide->block;
            size_t step = is_ready ? KC_GROUP / KC_PANEL * whole.b_panel : KC_WIDE_DEPTH * KC_GROUP;
            for (size_t row = 0; row < whole.rows; row += KC_PRODUCT_ROWS) {
                for (due += share; fetched < due; fetched += KC_CACHE_LINE) kc_prefetch(upcoming.start, fetched);
                part.sums = whole.sums + row * whole.sums_stride + column;
                part.a = whole.a + row * whole.a_stride + kc_wide_lines(type, at);
                part.rows = kc_min(KC_PRODUCT_ROWS, whole.rows - row);
                multiply_groups(kc_widened_element(type), part, step);
            }
        }
}

#endif
