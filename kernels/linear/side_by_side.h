/* KC_STREAMS products of a few rows, each reading its `b` from memory, front to back and in turns.
 * The sums stay in the cache instead of registers, so that one pass covers any number of columns. */
#ifndef KC_SIDE_BY_SIDE_H
#define KC_SIDE_BY_SIDE_H

#include "linear/float_tile.h"

enum { KC_TURN_LINES = 2 };

_Static_assert(KC_STREAMS == 1 || KC_PANEL == 2 * KC_LANES, "a panel's turn takes two vectors");

KC_INLINE bool kc_suits_streams(size_t rows, size_t depth) {
    return KC_STREAMS > 1 && rows && rows <= KC_PRODUCT_ROWS && depth % KC_TURN_LINES == 0;
}

KC_INLINE void take_turn(kc_element type, size_t rows, kc_product product, size_t at) {
    vf a[KC_PRODUCT_ROWS][KC_TURN_LINES];
#define EACH_PRODUCT_ROW KC_UNROLL for (size_t r = 0; r < rows; r++)
#define EACH_LINE KC_UNROLL for (size_t line = 0; line < KC_TURN_LINES; line++)
    EACH_PRODUCT_ROW EACH_LINE a[r][line] = f_splat(product.a[r * product.a_stride + at + line]);
    for (size_t first = 0; first < product.columns; first += KC_PANEL)
        KC_UNROLL for (size_t lane = 0; lane < KC_PANEL; lane += KC_LANES) {
            vf b[KC_TURN_LINES];
            EACH_LINE b[line] = kc_load_part(type, kc_element_at(type, &product, at + line, first + lane), 0);
            EACH_PRODUCT_ROW {
                float *out = product.sums + r * product.sums_stride + first + lane;
                vf sum = f_load(out);
                EACH_LINE sum = f_fma(a[r][line], b[line], sum);
                f_store(out, sum);
            }
        }
#undef EACH_PRODUCT_ROW
#undef EACH_LINE
}

/* In panels, a turn is a few lines of one. Their number is a multiple of that. */
KC_INLINE void take_panel_turns(kc_element type, size_t rows, const kc_product products[KC_STREAMS]) {
    enum { LINES = 4 };
    kc_product own = products[0];
    own.depth = LINES;
    own.from_zero = false;
    for (size_t column = 0; column < own.columns; column += KC_PANEL)
        for (size_t at = 0; at < products->depth; at += LINES)
            KC_UNROLL for (size_t i = 0; i < KC_STREAMS; i++) {
                own.sums = products[i].sums + column;
                own.a = products[i].a + at * (size_t)kc_parts(type);
                own.b = (const uint32_t *)products[i].b + column / KC_PANEL * own.b_panel + at * KC_PANEL;
                product_tile(type, KC_FETCH_NOTHING, (int)rows, 2, &own, 0, 0);
            }
}

/* The products differ only in their pointers, and start from zero. `type` and `rows` are constants. */
KC_INLINE void kc_multiply_side_by_side(kc_element type, size_t rows, const kc_product products[KC_STREAMS]) {
    kc_product own = products[0];
    for (size_t i = 0; i < KC_STREAMS; i++)
        for (size_t row = 0; row < rows; row++)
            memset(products[i].sums + row * own.sums_stride, 0, own.columns * sizeof(float));
    if (kc_in_panels(type)) take_panel_turns(type, rows, products);
    for (size_t at = 0; !kc_in_panels(type) && at < own.depth; at += KC_TURN_LINES)
        for (size_t i = 0; i < KC_STREAMS; i++) {
            own.sums = products[i].sums, own.a = products[i].a, own.b = products[i].b;
            take_turn(type, rows, own, at);
        }
}

#endif
