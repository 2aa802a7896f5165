/* A small product of some rows and a matrix, shared by linear layers and attention.
 * Each output is one chain of multiply-adds in depth order, so its bits do not depend on the tiling. */
#ifndef KC_FLOAT_TILE_H
#define KC_FLOAT_TILE_H

#include "linear/elements.h"

enum { KC_PRODUCT_ROWS = 6, KC_PRODUCT_VECTORS = 8 };

/* A product with many rows packs `b` as groups of columns, each [depth][KC_GROUP]. */
enum { KC_GROUP = KC_LANES == 16 ? 64 : 16 };

/* sums[row][column] += a[row][i] * b[i][column]. Strides count words or elements, and `depth` the lines of `b`.
 * `columns` is a multiple of 16. */
typedef struct {
    float *sums;
    const float *a;
    const void *b;
    size_t sums_stride, a_stride, b_stride;
    size_t b_panel; /* where `b` lies in panels of 16 columns, from one to the next */
    size_t rows, columns, depth;
    bool from_zero; /* ignores what `sums` holds */
    kc_stream *stream;
} kc_product;

/* What is far from the core: nothing, `b`, which the product's stream then fetches, or the later rows of `a`. */
typedef enum { KC_FETCH_NOTHING, KC_FETCH_B, KC_FETCH_A } kc_fetch;

KC_INLINE const uint8_t *kc_element_at(kc_element type, const kc_product *product, size_t line, size_t column) {
    if (kc_in_panels(type)) column = column / KC_PANEL * product->b_panel + column % KC_PANEL;
    return (const uint8_t *)product->b + (line * product->b_stride + column) * kc_element_bytes(type);
}

KC_INLINE void product_tile(kc_element type, kc_fetch fetch, int rows, int vectors, const kc_product *product,
                            size_t row, size_t column) {
    size_t element = kc_element_bytes(type), a_stride = product->a_stride;
    size_t b_step = (kc_in_panels(type) ? KC_PANEL : product->b_stride) * element;
    size_t out_stride = product->sums_stride;
    float *out = product->sums + row * out_stride + column;
    const float *a = product->a + row * a_stride, *end = a + product->depth * (size_t)kc_parts(type);
    const uint8_t *b = kc_element_at(type, product, 0, column);
    size_t offsets[KC_PRODUCT_VECTORS];
    KC_UNROLL for (int v = 0; v < vectors; v++)
        offsets[v] = (size_t)(kc_element_at(type, product, 0, (size_t)v * KC_LANES) - (const uint8_t *)product->b);
    kc_stream stream = fetch == KC_FETCH_B ? *product->stream : (kc_stream){0};
    vf sums[KC_PRODUCT_ROWS][KC_PRODUCT_VECTORS];
#define EACH_SUM KC_UNROLL for (int r = 0; r < rows; r++) KC_UNROLL for (int v = 0; v < vectors; v++)
    EACH_SUM sums[r][v] = product->from_zero ? f_splat(0) : f_load(out + (size_t)r * out_stride + v * KC_LANES);
    /* The fetches keep an even pace through the passes over `b`, as if each read one piece of it. */
    size_t pace = fetch == KC_FETCH_B ? b_step * (size_t)vectors * KC_LANES / product->columns : 0;
    const uint8_t *paced = (const uint8_t *)product->b + column * element * product->depth;
    for (; a < end; a += kc_parts(type), b += b_step, paced += pace) {
        if (fetch == KC_FETCH_B) kc_stream_advance(&stream, kc_in_panels(type) ? b : paced);
        if (fetch == KC_FETCH_A && (uintptr_t)a % KC_CACHE_LINE == 0)
            KC_UNROLL for (int r = rows; r < 2 * rows; r++) kc_prefetch_near(a, (size_t)r * a_stride * sizeof *a);
        KC_UNROLL for (int part = 0; part < kc_parts(type); part++) {
            vf across[KC_PRODUCT_VECTORS];
            KC_UNROLL for (int v = 0; v < vectors; v++) across[v] = kc_load_part(type, b + offsets[v], part);
            KC_UNROLL for (int r = 0; r < rows; r++)
                kc_multiply_add_each(type, vectors, f_splat(a[(size_t)r * a_stride + part]), across, sums[r]);
        }
    }
    EACH_SUM f_store(out + (size_t)r * out_stride + v * KC_LANES, sums[r][v]);
#undef EACH_SUM
    if (fetch == KC_FETCH_B) *product->stream = stream;
}

/* From `column` on, as many tiles of this width as fit. Gives the column after them. */
KC_INLINE size_t product_tiles(kc_element type, kc_fetch fetch, int rows, int vectors, const kc_product *product,
                               size_t row, size_t column) {
    enum { MOST_SUMS = KC_REGISTERS * 3 / 4 };
    size_t width = (size_t)vectors * KC_LANES;
    bool nothing_left = vectors < KC_PRODUCT_VECTORS && width < 16 && 2 * rows * vectors <= MOST_SUMS;
    bool skips_ahead = kc_in_panels(type) && width > KC_PANEL;
    if (rows * vectors > MOST_SUMS || nothing_left || skips_ahead) return column;
    for (; column + width <= product->columns; column += width)
        product_tile(type, fetch, rows, vectors, product, row, column);
    return column;
}

/* Each shape is spelled out, here and below. From an unrolled loop, newer clang keeps the sums in memory. */
KC_INLINE void product_rows(kc_element type, kc_fetch fetch, int rows, const kc_product *product, size_t row) {
    size_t column = product_tiles(type, fetch, rows, KC_PRODUCT_VECTORS, product, row, 0);
    column = product_tiles(type, fetch, rows, 4, product, row, column);
    column = product_tiles(type, fetch, rows, 2, product, row, column);
    product_tiles(type, fetch, rows, 1, product, row, column);
}

/* `type` and `fetch` are constants. */
KC_INLINE void kc_multiply(kc_element type, kc_fetch fetch, const kc_product *product) {
    for (size_t row = 0; row < product->rows; row += KC_PRODUCT_ROWS)
        switch (product->rows - row) {
        case 1: product_rows(type, fetch, 1, product, row); break;
        case 2: product_rows(type, fetch, 2, product, row); break;
        case 3: product_rows(type, fetch, 3, product, row); break;
        case 4: product_rows(type, fetch, 4, product, row); break;
        case 5: product_rows(type, fetch, 5, product, row); break;
        default: product_rows(type, fetch, KC_PRODUCT_ROWS, product, row);
        }
}

/* One wide group has the time to fetch the next rows of `a` as it goes. */
enum { KC_GROUP_FETCHES_A = KC_GROUP == 64 };

/* Six rows against one whole group. */
KC_INLINE void whole_group(kc_element type, const kc_product *product) {
    enum { VECTORS = KC_REGISTERS / 8 };
    kc_product part = *product;
    part.b_stride = KC_GROUP;
    for (size_t column = 0; column < KC_GROUP; column += VECTORS * KC_LANES)
        product_tile(type, KC_FETCH_NOTHING, KC_PRODUCT_ROWS, VECTORS, &part, 0, column);
}

/* Not inlined, so that the loops have every register. */
#define KC_OUT_OF_LINE(name, type)                                                          \
    static __attribute__((noinline, unused)) void name##_whole(const kc_product *product) { \
        whole_group(type, product);                                                         \
    }                                                                                       \
    static __attribute__((noinline, unused)) void name##_any(const kc_product *product) {   \
        kc_multiply(type, KC_GROUP_FETCHES_A ? KC_FETCH_A : KC_FETCH_NOTHING, product);     \
    }

KC_OUT_OF_LINE(floats, KC_F32)
KC_OUT_OF_LINE(bf16_pairs, KC_BF16_PAIRS)
KC_OUT_OF_LINE(i16_pairs, KC_I16_PAIRS)
KC_OUT_OF_LINE(by_signed, KC_BYTES_BY_SIGNED | KC_WIDENED)
KC_OUT_OF_LINE(by_unsigned, KC_BYTES_BY_UNSIGNED | KC_WIDENED)

/* Up to six rows against up to one group of widened elements. `is_whole` promises six and a group. */
KC_INLINE void kc_multiply_group(kc_element type, bool is_whole, const kc_product *product) {
    switch (kc_kind(type)) {
    case KC_BF16_PAIRS: (is_whole ? bf16_pairs_whole : bf16_pairs_any)(product); break;
    case KC_I16_PAIRS: (is_whole ? i16_pairs_whole : i16_pairs_any)(product); break;
    case KC_BYTES_BY_SIGNED: (is_whole ? by_signed_whole : by_signed_any)(product); break;
    case KC_BYTES_BY_UNSIGNED: (is_whole ? by_unsigned_whole : by_unsigned_any)(product); break;
    default: (is_whole ? floats_whole : floats_any)(product);
    }
}

#endif
