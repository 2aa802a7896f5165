/* The GEMV and the GEMM of one float type, FORMAT. If the including file sets ROUNDS, the weights are rounded to BF16
 * as they are read, and `x` must come from round_row. */
#include "linear/side_by_side.h"
#include "linear/strips.h"
#include "linear/widened.h"

enum { GEMV_MAX_ROWS = 8, SLICE_LINES = 32, SLICE_LEAD = 12 * SLICE_LINES };

typedef struct {
    kc_widened wide;
    float sums[GEMM_BLOCK_ROWS][GEMM_COLUMNS];
} gemm_scratch;

_Static_assert(sizeof(gemm_scratch) <= 98 * 1024, "the maps ask for this much scratch");

#define ELEMENT ((kc_element)FORMAT | (ROUNDS ? KC_ROUNDED : 0))

/* Few rows wait for memory, and would gain nothing. */
KC_INLINE bool takes_pairs(size_t rows) { return ROUNDS && rows > GEMV_MAX_ROWS && kc_has_bf16_dot(); }

/* For one of so many `rows`. */
KC_INLINE void round_row(float *to, const float *from, size_t rows, size_t depth) {
    kc_bf16_row(takes_pairs(rows), to, from, depth);
}

KC_INLINE size_t gemm_rows(void) { return KC_PRODUCT_ROWS; }
KC_INLINE size_t line_bytes(void) { return KC_FLOAT_PANEL * kc_float_bytes(FORMAT); }

/* Depths `at` to `at + count` of some rows, against the panel that starts at `column`. */
KC_INLINE kc_product product_of(float *sums, const float *x, size_t rows, const uint8_t *weights, size_t column,
                                size_t depth, size_t at, size_t count) {
    return (kc_product){
        .sums = sums, .sums_stride = KC_FLOAT_PANEL, .a = x + at, .a_stride = depth,
        .b = weights + (column / KC_FLOAT_PANEL * depth + at) * line_bytes(), .b_stride = KC_FLOAT_PANEL,
        .rows = rows, .columns = KC_FLOAT_PANEL, .depth = kc_min(count, depth - at), .from_zero = !at,
    };
}

static __attribute__((noinline)) void multiply(const kc_product *product) { kc_multiply(ELEMENT, KC_FETCH_B, product); }

static void gemv_panel(float *sums, const float *x, size_t rows, const uint8_t *weights, size_t column, size_t depth,
                       kc_stream *stream) {
    size_t count = KC_WINDOW / 2 / line_bytes(); /* stays cached where the rows or the columns take several passes */
    for (size_t at = 0; at < depth; at += count) {
        kc_product product = product_of(sums, x, rows, weights, column, depth, at, count);
        kc_stream_seek(product.stream = stream, product.b);
        multiply(&product);
    }
}

/* Only `width` columns of a panel. They fill whole cache lines, and no other line is fetched. */
static void gemv_slice(float *sums, const float *x, size_t rows, const uint8_t *weights, size_t column, size_t width,
                       size_t depth) {
    size_t skipped = column % KC_FLOAT_PANEL * kc_float_bytes(FORMAT);
    const uint8_t *slice = weights + column / KC_FLOAT_PANEL * depth * line_bytes() + skipped;
    kc_stream idle = kc_idle_stream();
    for (size_t at = 0, fetched = 0; at < depth; at += SLICE_LINES) {
        for (; fetched < kc_min(depth, at + SLICE_LEAD); fetched++)
            for (size_t byte = 0; byte < width * kc_float_bytes(FORMAT); byte += KC_CACHE_LINE)
                kc_prefetch(slice, fetched * line_bytes() + byte);
        kc_product product = product_of(sums, x, rows, weights, column, depth, at, SLICE_LINES);
        product.b = slice + at * line_bytes();
        product.columns = width;
        product.stream = &idle;
        multiply(&product);
    }
}

/* A whole panel, unless the matrix is too narrow to give each thread one, as a router is. */
KC_INLINE size_t tile_width(size_t columns, const kc_work *work) {
    size_t width = KC_FLOAT_PANEL;
    while (width * kc_float_bytes(FORMAT) > KC_CACHE_LINE && kc_ceil_div(columns, width / 2) <= kc_threads(work))
        width /= 2;
    return width;
}

/* Cuts the matrix into KC_STREAMS equal parts, and reads them side by side. Returns how many columns that covers. */
KC_INLINE size_t gemv_streams(float *y, const float *x, const uint8_t *weights, size_t columns, size_t depth,
                              kc_work *work) {
    size_t part = kc_units_per_stream(columns / KC_FLOAT_PANEL, work) * KC_FLOAT_PANEL;
    KC_FOR_TILES(panel, work, part / KC_FLOAT_PANEL) {
        _Alignas(KC_LINE) float sums[KC_STREAMS][KC_FLOAT_PANEL];
        kc_product products[KC_STREAMS];
        for (size_t i = 0; i < KC_STREAMS; i++)
            products[i] = product_of(sums[i], x, 1, weights, i * part + panel * KC_FLOAT_PANEL, depth, 0, depth);
        kc_multiply_side_by_side(ELEMENT, 1, products);
        for (size_t i = 0; i < KC_STREAMS; i++)
            store_result(y, columns, i * part + panel * KC_FLOAT_PANEL, sums[i], KC_FLOAT_PANEL, 1, work);
    }
    return part * KC_STREAMS;
}

static void gemv(float *y, const float *x, const uint8_t *weights, size_t rows, size_t columns, size_t depth,
                 kc_work *work) {
    size_t done = rows == 1 && kc_suits_streams(rows, depth) ? gemv_streams(y, x, weights, columns, depth, work) : 0;
    kc_stream stream = kc_stream_for_rows(rows, work);
    size_t width = tile_width(columns, work);
    KC_FOR_TILES(tile, work, rows ? kc_ceil_div(columns - done, width) : 0) {
        _Alignas(KC_LINE) float sums[GEMV_MAX_ROWS * KC_FLOAT_PANEL];
        size_t column = done + tile * width, end = kc_min(columns, column + width);
        if (width == KC_FLOAT_PANEL) gemv_panel(sums, x, rows, weights, column, depth, &stream);
        else gemv_slice(sums, x, rows, weights, column, width, depth);
        store_rows(y + column, columns, sums, KC_FLOAT_PANEL, rows, end - column);
        kc_wrote(work, rows, column, end);
    }
}

KC_INLINE void multiply_strip(kc_element element, gemm_scratch *scratch, const float *x, size_t count,
                              const uint8_t *weights, size_t column, size_t depth) {
    size_t lines = kc_block_lines(element);
    for (size_t at = 0; at < depth; at += lines) {
        kc_product product = product_of(scratch->sums[0], x, count, weights, column, depth, at, lines);
        product.a = x + kc_wide_lines(element, at);
        kc_upcoming next = {(const uint8_t *)product.b + product.depth * line_bytes(), lines * line_bytes()};
        kc_multiply_widened(element, product, &scratch->wide, next);
    }
}

static void gemm_strip(gemm_scratch *scratch, const float *x, size_t rows, size_t count, const uint8_t *weights,
                       size_t columns, size_t column, size_t depth) {
    (void)columns;
    if (takes_pairs(rows)) multiply_strip(ELEMENT | KC_PAIRED, scratch, x, count, weights, column, depth);
    else multiply_strip(ELEMENT, scratch, x, count, weights, column, depth);
}

KC_INLINE void gemv_strip(gemm_scratch *scratch, const float *x, size_t rows, const uint8_t *weights, size_t column,
                          size_t depth, kc_stream *stream) {
    gemv_panel(scratch->sums[0], x, rows, weights, column, depth, stream);
}

KC_INLINE size_t row_bytes(size_t depth) { return depth * sizeof(float); }
KC_INLINE const void *row_at(const float *x, size_t row, size_t depth) { return x + row * depth; }

KC_INLINE void gather_row(float *to, size_t index, size_t count, const float *x, size_t row, size_t rows, size_t width,
                          size_t first, size_t depth) {
    (void)rows;
    if (ROUNDS) round_row(to + index * depth, x + row * width + first, count, depth);
    else memcpy(to + index * depth, x + row * width + first, depth * sizeof *x);
}

#include "linear/gemm.h"
#include "linear/experts.h"
