/* A tile is a strip of columns by a block of rows. The packed block stays in the second-level cache, and six rows of
 * the left operand in the first. */
#include "linear/float_tile.h"
#include "product/product.h"

enum { BAND_ROWS = 88 * KC_PRODUCT_ROWS, FEWEST_ROWS = 128, ENOUGH_TILES = 16 };

static void multiply(const kc_product *product) { kc_multiply(KC_F32, KC_FETCH_NOTHING, product); }

/* For columns that do not fill their last 16. */
static void multiply_ragged(kc_product product) {
    _Alignas(KC_LINE) float sums[KC_PRODUCT_ROWS][KC_GROUP] = {0};
    float *out = product.sums;
    size_t stride = product.sums_stride, bytes = product.columns * sizeof *out;
    for (size_t row = 0; !product.from_zero && row < product.rows; row++) memcpy(sums[row], out + row * stride, bytes);
    product.sums = sums[0];
    product.sums_stride = KC_GROUP;
    product.columns = kc_round_up(product.columns, KC_PANEL);
    multiply(&product);
    for (size_t row = 0; row < product.rows; row++) memcpy(out + row * stride, sums[row], bytes);
}

static void multiply_block(const kc_product *block) {
    for (size_t row = 0; row < block->rows; row += KC_PRODUCT_ROWS)
        for (size_t column = 0; column < block->columns; column += KC_GROUP) {
            kc_product part = *block;
            part.sums += row * block->sums_stride + column;
            part.a += row * block->a_stride;
            part.b = (const float *)block->b + column * block->depth;
            part.rows = kc_min(KC_PRODUCT_ROWS, block->rows - row);
            part.columns = kc_min(KC_GROUP, block->columns - column);
            for (size_t next = KC_PRODUCT_ROWS; next < 2 * KC_PRODUCT_ROWS; next++)
                for (size_t at = 0; at < KC_GROUP; at += KC_PANEL)
                    kc_prefetch_near(part.sums, (next * block->sums_stride + at) * sizeof(float));
            if (part.columns % KC_PANEL) multiply_ragged(part);
            else multiply(&part);
        }
}

void kc_product_tiles(const kc_whole_product *product, float *scratch, kc_work *work) {
    const kc_matrix *right = &product->right;
    size_t columns = product->transposes ? right->lines : right->length, rows = product->rows;
    size_t depth = product->transposes ? right->length : right->lines, strips = kc_ceil_div(columns, KC_STRIP);
    size_t bands = kc_ceil_div(rows, BAND_ROWS), parts = 1;
    while (bands * strips * parts < ENOUGH_TILES && 2 * parts * FEWEST_ROWS <= kc_min(rows, BAND_ROWS)) parts *= 2;
    size_t part_rows = kc_round_up(kc_ceil_div(rows, kc_max(bands * parts, 1)), KC_PRODUCT_ROWS);
    size_t packed = SIZE_MAX; /* the strip that the scratch holds whole */
    KC_FOR_TILES(tile, work, depth ? bands * strips * parts : 0) {
        size_t column = tile / parts % strips * KC_STRIP;
        size_t row = kc_min(rows, (tile / parts / strips * parts + tile % parts) * part_rows);
        for (size_t at = 0; at < depth; at += KC_BLOCK_DEPTH) {
            size_t count = kc_min(KC_BLOCK_DEPTH, depth - at);
            if (packed != column) kc_pack_block(scratch, right, product->transposes, column, at, count);
            if (count == depth) packed = column;
            multiply_block(&(kc_product){
                .sums = product->out + row * columns + column, .sums_stride = columns,
                .a = product->left + row * product->left_stride + at, .a_stride = product->left_stride,
                .b = scratch, .b_stride = KC_GROUP, .rows = kc_min(part_rows, rows - row),
                .columns = kc_min(KC_STRIP, columns - column), .depth = count, .from_zero = !at && !product->adds,
            });
        }
    }
}
