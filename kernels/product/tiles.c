/* A tile is a strip of columns by a block of rows. The packed block stays in the second-level cache, and six rows of
 * the left operand in the first. While it is multiplied, the source of the next block is fetched a little at a time. */
#include "product/product.h"

enum { ROWS = KC_PRODUCT_ROWS, BAND_ROWS = 88 * ROWS, FEWEST_ROWS = 64 };

KC_INLINE size_t columns_of(const kc_whole_product *product) {
    return product->transposes ? product->right.lines : product->right.length;
}

KC_INLINE void multiply(bool pairs, bool is_whole, const kc_product *product) {
    if (pairs) kc_multiply_group(KC_BF16_PAIRS, is_whole, product);
    else kc_multiply_group(KC_F32, is_whole, product);
}

/* BF16's dot instruction would take a subnormal sum for zero. */
static void flush_sums(const kc_product *part) {
    for (float *row = part->sums; row < part->sums + part->rows * part->sums_stride; row += part->sums_stride)
        KC_FOR_VECTORS(part->columns) KC_STORE(row, kc_flushed(KC_LOAD(row)));
}

/* For what is less than six rows of a whole group. */
static void multiply_edge(bool pairs, const kc_product *edge) {
    _Alignas(KC_LINE) float sums[ROWS][KC_GROUP];
    kc_product part = *edge;
    size_t bytes = edge->columns * sizeof *edge->sums;
    part.sums = memset(sums, 0, sizeof sums);
    part.sums_stride = KC_GROUP;
    part.columns = kc_round_up(edge->columns, KC_PANEL);
    for (size_t i = 0; !part.from_zero && i < part.rows; i++)
        memcpy(sums[i], edge->sums + i * edge->sums_stride, bytes);
    multiply(pairs, false, &part);
    for (size_t i = 0; i < part.rows; i++) memcpy(edge->sums + i * edge->sums_stride, sums[i], bytes);
}

static void multiply_block(bool pairs, bool flushes, const kc_product *block, kc_region next) {
    size_t share = kc_ceil_div(next.count * kc_ceil_div(next.bytes, KC_LINE) * ROWS * KC_GROUP,
                               kc_max(block->rows, 1) * block->columns);
    for (size_t row = 0, fetched = 0; row < block->rows; row += ROWS)
        for (size_t column = 0; column < block->columns; column += KC_GROUP) {
            kc_product part = *block;
            part.sums += row * block->sums_stride + column;
            part.a += row * block->a_stride;
            part.b = (const float *)block->b + column * block->depth;
            part.rows = kc_min(ROWS, block->rows - row);
            part.columns = kc_min(KC_GROUP, block->columns - column);
            for (size_t due = share; due && next.count; due--) {
                kc_prefetch((const void *)next.start, fetched);
                if ((fetched += KC_LINE) >= next.bytes) fetched = 0, next.start += next.stride, next.count--;
            }
            KC_UNROLL for (size_t later = ROWS; later < 2 * ROWS; later++)
                KC_UNROLL for (size_t at = 0; at < KC_GROUP; at += KC_PANEL)
                    kc_prefetch_near(part.sums, (later * block->sums_stride + at) * sizeof *part.sums);
            if (flushes) flush_sums(&part);
            if (part.rows < ROWS || part.columns < KC_GROUP) multiply_edge(pairs, &part);
            else multiply(pairs, true, &part);
        }
}

/* Some rows of the strip that starts at `column`. `packed` is the strip that the scratch holds whole, if any. */
static void multiply_part(const kc_whole_product *product, size_t row, size_t rows, size_t column, size_t next_column,
                          float *scratch, size_t *packed) {
    const kc_matrix *right = &product->right;
    size_t columns = columns_of(product), depth = product->transposes ? right->length : right->lines;
    bool pairs = product->rounds && kc_has_bf16_dot();
    size_t per_word = pairs ? 2 : 1;
    for (size_t at = 0; at < depth; at += KC_BLOCK_DEPTH) {
        size_t some = kc_min(KC_BLOCK_DEPTH, depth - at), next_at = at + some < depth ? at + some : 0;
        if (*packed != column) kc_pack_block(scratch, right, product->transposes, column, at, some);
        if (*packed != column && product->rounds)
            kc_round_block(scratch, kc_min(KC_STRIP, columns - column), some, pairs);
        if (some == depth) *packed = column;
        kc_region next = {0};
        if (next_at || next_column != *packed)
            next = kc_block_source(right, product->transposes, next_at ? column : next_column, next_at,
                                   kc_min(KC_BLOCK_DEPTH, depth - next_at));
        multiply_block(pairs, product->rounds && product->adds && !product->continues && !at, &(kc_product){
            .sums = product->out + row * columns + column, .sums_stride = columns,
            .a = product->left + row * product->left_stride + at / per_word, .a_stride = product->left_stride,
            .b = scratch, .b_stride = KC_GROUP, .rows = rows,
            .columns = kc_min(KC_STRIP, columns - column), .depth = kc_ceil_div(some, per_word),
            .from_zero = !at && !product->adds,
        }, next);
    }
}

void kc_product_columns(const kc_whole_product *product, size_t first, size_t end, float *scratch) {
    size_t packed = SIZE_MAX;
    for (size_t column = first; column < end; column += KC_STRIP)
        multiply_part(product, 0, product->rows, column, column + KC_STRIP < end ? column + KC_STRIP : column, scratch,
                      &packed);
}

/* `count` strips from `first` on, each cut into `parts`. Strips are counted through one band of rows after another. */
static void multiply_strips(const kc_whole_product *product, size_t first, size_t count, size_t parts, float *scratch,
                            kc_work *work) {
    size_t strips = kc_ceil_div(columns_of(product), KC_STRIP), rows = product->rows;
    size_t band_rows = kc_round_up(kc_ceil_div(rows, kc_max(kc_ceil_div(rows, BAND_ROWS), 1)), ROWS);
    size_t part_rows = kc_round_up(kc_ceil_div(band_rows, parts), ROWS);
    size_t packed = SIZE_MAX;
    KC_FOR_TILES(tile, work, count * parts) {
        size_t strip = first + tile / parts, band_end = kc_min(rows, (strip / strips + 1) * band_rows);
        size_t row = kc_min(band_end, strip / strips * band_rows + tile % parts * part_rows);
        if (row == band_end) continue;
        size_t column = strip % strips * KC_STRIP, next_column = (first + (tile + 1) / parts) % strips * KC_STRIP;
        multiply_part(product, row, kc_min(part_rows, band_end - row), column, next_column, scratch, &packed);
    }
}

/* Parts of FEWEST_ROWS repay their packing. If those would leave threads idle, each thread gets one part, however small. */
static size_t parts_of_strip(size_t rows, size_t strips, size_t threads) {
    size_t parts = kc_max(1, kc_min(threads, rows / FEWEST_ROWS));
    if (!strips || strips * parts >= 2 * threads) return parts;
    return kc_max(1, kc_min(threads / strips, kc_ceil_div(rows, ROWS)));
}

/* Each part packs its strip again, so only the last round of strips is cut up, to let the threads end together. */
void kc_product_tiles(const kc_whole_product *product, float *scratch, kc_work *work) {
    size_t all = kc_ceil_div(product->rows, BAND_ROWS) * kc_ceil_div(columns_of(product), KC_STRIP);
    size_t threads = kc_threads(work), whole = kc_excess(all, 1) / threads * threads;
    size_t parts = parts_of_strip(kc_min(product->rows, BAND_ROWS), all - whole, threads);
    multiply_strips(product, 0, whole, 1, scratch, work);
    multiply_strips(product, whole, all - whole, parts, scratch, work);
}
