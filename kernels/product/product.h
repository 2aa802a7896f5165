/* The matrix product of training, whichever way its right operand is stored and turned.
 * Each output is one chain of fused multiply-adds in depth order. */
#ifndef KC_PRODUCT_H
#define KC_PRODUCT_H

#include "linear/float_tile.h"

/* The size of a packed block of the right operand. */
enum { KC_STRIP = 64, KC_BLOCK_DEPTH = 768 };

/* A matrix of `lines` by `length`, as a weight is of output columns by inputs. */
typedef struct {
    const void *data;
    size_t lines, length;
    enum { KC_PLAIN_ROWS, KC_FLOAT_PANELS, KC_QUANTIZED_PANELS } layout;
    kc_float_type type;
    kc_format format;
} kc_matrix;

/* From a provider's parameters `weights`, `columns`, `depth`, and `type` or `format`. */
#define KC_VARIABLE_MATRIX ((kc_matrix){weights, columns, depth, .layout = KC_PLAIN_ROWS})
#define KC_WIDENED_MATRIX ((kc_matrix){weights, columns, depth, .layout = KC_FLOAT_PANELS, .type = type})
#define KC_DECODED_MATRIX ((kc_matrix){weights, columns, depth, .layout = KC_QUANTIZED_PANELS, .format = format})

/* out = left times right, or times the transpose of right. Rows of `out` are as long as it has columns. */
typedef struct {
    float *out;
    const float *left;
    size_t left_stride, rows;
    kc_matrix right;
    bool transposes, adds;
    bool rounds; /* the right operand to BF16; the left is then as kc_bf16_row leaves it, in pairs if the CPU takes them */
    bool continues; /* it adds to chains that an earlier product has begun */
} kc_whole_product;

/* Packs depths `at` to `at + depth` of the strip that starts at `column`, padded with zeros to whole groups. */
void kc_pack_block(float *block, const kc_matrix *right, bool transposes, size_t column, size_t at, size_t depth);

/* Rounds a packed block to BF16. With `pairs`, it is then half as deep. */
void kc_round_block(float *block, size_t columns, size_t depth, bool pairs);

/* Runs of memory, `stride` apart. */
typedef struct {
    uintptr_t start;
    size_t bytes, stride, count;
} kc_region;

/* About what kc_pack_block would read. */
kc_region kc_block_source(const kc_matrix *right, bool transposes, size_t column, size_t at, size_t depth);

/* `scratch` holds KC_BLOCK_DEPTH * KC_STRIP floats. */
void kc_product_tiles(const kc_whole_product *product, float *scratch, kc_work *work);

/* Only the columns from `first`, which starts a strip, up to `end`, and on this thread alone. */
void kc_product_columns(const kc_whole_product *product, size_t first, size_t end, float *scratch);

#endif
