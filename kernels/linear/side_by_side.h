/* KC_STREAMS products of a few rows, each reading its `b` from memory, front to back and in turns.
 * The sums stay in the cache instead of registers, so that one pass covers any number of columns. */
#ifndef KC_SIDE_BY_SIDE_H
#define KC_SIDE_BY_SIDE_H

#include "linear/float_tile.h"

enum { KC_TURN_LINES = 2 };

KC_INLINE bool kc_suits_streams(size_t rows, size_t depth) {
    return KC_STREAMS > 1 && rows && rows <= KC_PRODUCT_ROWS && depth % KC_TURN_LINES == 0;
}

KC_INLINE void take_turn(kc_element type, size_t rows, kc_product product, size_t at) {
    size_t parts = (size_t)kc_parts(type);
    vf a[KC_PRODUCT_ROWS][2 * KC_TURN_LINES];
#define EACH_PRODUCT_ROW KC_UNROLL for (size_t r = 0; r < rows; r++)
#define EACH_WORD KC_UNROLL for (size_t word = 0; word < KC_TURN_LINES * parts; word++)
    EACH_PRODUCT_ROW EACH_WORD a[r][word] = f_splat(product.a[r * product.a_stride + at * parts + word]);
    for (size_t first = 0; first < product.columns; first += KC_PANEL)
        KC_UNROLL for (size_t lane = 0; lane < KC_PANEL; lane += KC_LANES) {
            vf b[2 * KC_TURN_LINES];
            EACH_WORD {
                size_t index = (at + word / parts) * product.b_stride + first + lane;
                const uint8_t *from = (const uint8_t *)product.b + index * kc_element_bytes(type);
                b[word] = kc_load_part(type, from, (int)(word % parts));
            }
            EACH_PRODUCT_ROW {
                float *out = product.sums + r * product.sums_stride + first + lane;
                vf sum = f_load(out);
                EACH_WORD sum = kc_multiply_add(type, a[r][word], b[word], sum);
                f_store(out, sum);
            }
        }
#undef EACH_PRODUCT_ROW
#undef EACH_WORD
}

/* The products differ only in their pointers, and start from zero. `type` and `rows` are constants. */
KC_INLINE void kc_multiply_side_by_side(kc_element type, size_t rows, const kc_product products[KC_STREAMS]) {
    kc_product own = products[0];
    for (size_t i = 0; i < KC_STREAMS; i++)
        for (size_t row = 0; row < rows; row++)
            memset(products[i].sums + row * own.sums_stride, 0, own.columns * sizeof(float));
    for (size_t at = 0; at < own.depth; at += KC_TURN_LINES)
        for (size_t i = 0; i < KC_STREAMS; i++) {
            own.sums = products[i].sums, own.a = products[i].a, own.b = products[i].b;
            take_turn(type, rows, own, at);
        }
}

#endif
