/* A tile is a strip of columns by a block of rows. The packed block stays in the second-level cache, and six rows of
 * the left operand in the first. While it is multiplied, the source of the next block is fetched a little at a time. */
#include "linear/float_tile.h"
#include "product/product.h"

enum {
    ROWS = KC_PRODUCT_ROWS,
    VECTORS = KC_REGISTERS / 8,
    BAND_ROWS = 88 * ROWS,
    FEWEST_ROWS = 128,
    ENOUGH_TILES = 16,
};

static __attribute__((noinline)) void multiply(const kc_product *product) {
    kc_multiply(KC_F32, KC_FETCH_NOTHING, product);
}

/* For what is less than six rows of a whole group. */
static void multiply_edge(const kc_product *block, size_t row, size_t column) {
    _Alignas(KC_LINE) float sums[ROWS][KC_GROUP];
    kc_product part = *block;
    float *out = block->sums + row * block->sums_stride + column;
    size_t columns = kc_min(KC_GROUP, block->columns - column), bytes = columns * sizeof *out;
    part.sums = memset(sums, 0, sizeof sums);
    part.sums_stride = KC_GROUP;
    part.a += row * block->a_stride;
    part.b = (const float *)block->b + column * block->depth;
    part.rows = kc_min(ROWS, block->rows - row);
    part.columns = kc_round_up(columns, KC_PANEL);
    for (size_t i = 0; !part.from_zero && i < part.rows; i++) memcpy(sums[i], out + i * block->sums_stride, bytes);
    multiply(&part);
    for (size_t i = 0; i < part.rows; i++) memcpy(out + i * block->sums_stride, sums[i], bytes);
}

/* Not inlined, so that the loop has every register. */
static __attribute__((noinline)) void multiply_whole(const kc_product *block, size_t row, size_t column) {
    kc_product part = *block;
    part.b = (const float *)block->b + (column - column % KC_GROUP) * (block->depth - 1);
    part.b_stride = KC_GROUP;
    product_tile(KC_F32, KC_FETCH_NOTHING, ROWS, VECTORS, &part, row, column);
}

static void multiply_block(const kc_product *block, kc_region next) {
    size_t share = kc_ceil_div(next.count * kc_ceil_div(next.bytes, KC_LINE) * ROWS * KC_GROUP,
                               kc_max(block->rows, 1) * block->columns);
    for (size_t row = 0, fetched = 0; row < block->rows; row += ROWS)
        for (size_t column = 0; column < block->columns; column += KC_GROUP) {
            float *out = block->sums + row * block->sums_stride + column;
            for (size_t due = share; due && next.count; due--) {
                kc_prefetch((const void *)next.start, fetched);
                if ((fetched += KC_LINE) >= next.bytes) fetched = 0, next.start += next.stride, next.count--;
            }
            KC_UNROLL for (size_t later = ROWS; later < 2 * ROWS; later++)
                KC_UNROLL for (size_t at = 0; at < KC_GROUP; at += KC_PANEL)
                    kc_prefetch_near(out, (later * block->sums_stride + at) * sizeof *out);
            if (row + ROWS > block->rows || column + KC_GROUP > block->columns) multiply_edge(block, row, column);
            else for (size_t at = 0; at < KC_GROUP; at += VECTORS * KC_LANES) multiply_whole(block, row, column + at);
        }
}

void kc_product_tiles(const kc_whole_product *product, float *scratch, kc_work *work) {
    const kc_matrix *right = &product->right;
    size_t columns = product->transposes ? right->lines : right->length, rows = product->rows;
    size_t depth = product->transposes ? right->length : right->lines, strips = kc_ceil_div(columns, KC_STRIP);
    size_t bands = kc_ceil_div(rows, BAND_ROWS), parts = 1;
    while (bands * strips * parts < ENOUGH_TILES && 2 * parts * FEWEST_ROWS <= kc_min(rows, BAND_ROWS)) parts *= 2;
    size_t part_rows = kc_round_up(kc_ceil_div(rows, kc_max(bands * parts, 1)), ROWS);
    size_t packed = SIZE_MAX; /* the strip that the scratch holds whole */
    KC_FOR_TILES(tile, work, depth ? bands * strips * parts : 0) {
        size_t column = tile / parts % strips * KC_STRIP, next_column = (tile + 1) / parts % strips * KC_STRIP;
        size_t row = kc_min(rows, (tile / parts / strips * parts + tile % parts) * part_rows);
        for (size_t at = 0; at < depth; at += KC_BLOCK_DEPTH) {
            size_t count = kc_min(KC_BLOCK_DEPTH, depth - at), next_at = at + count < depth ? at + count : 0;
            if (packed != column) kc_pack_block(scratch, right, product->transposes, column, at, count);
            if (count == depth) packed = column;
            kc_region next = {0};
            if (next_at || next_column != packed)
                next = kc_block_source(right, product->transposes, next_at ? column : next_column, next_at,
                                       kc_min(KC_BLOCK_DEPTH, depth - next_at));
            multiply_block(&(kc_product){
                .sums = product->out + row * columns + column, .sums_stride = columns,
                .a = product->left + row * product->left_stride + at, .a_stride = product->left_stride,
                .b = scratch, .b_stride = KC_GROUP, .rows = kc_min(part_rows, rows - row),
                .columns = kc_min(KC_STRIP, columns - column), .depth = count, .from_zero = !at && !product->adds,
            }, next);
        }
    }
}
