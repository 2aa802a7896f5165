#include "product/product.h"
#include "vector/transpose.h"

enum { TURNED_ROWS = 16, TURNED_COLUMNS = 1024 };

/* `forward` multiplies rows of inputs; otherwise they are rows of the gradient of the outputs. With room for the
 * `rounded` rows it is a product in BF16, whose first stage rounds them. */
static void times_weights(bool forward, float *out, const float *left, size_t rows, kc_matrix weights, void *scratch,
                          float *rounded, int stage, kc_work *work) {
    size_t stride = forward ? weights.length : weights.lines;
    if (rounded && stage == 0) {
        KC_FOR_TILES(row, work, rows) kc_bf16_row(kc_has_bf16_dot(), rounded + row * stride, left + row * stride, stride);
        return;
    }
    kc_whole_product product = {out, rounded ? rounded : left, stride, rows, weights, forward, .rounds = rounded != NULL};
    kc_product_tiles(&product, scratch, work);
}

#define SIZES size_t rows, size_t columns, size_t depth

/* A provider in FP32 and one in BF16. The parameters after `matrix` are the interface's. */
#define PROVIDERS(name, in_bf16, forward, matrix, ...)                                     \
    void name(__VA_ARGS__, void *scratch, kc_work *work) {                                 \
        times_weights(forward, out, left, rows, matrix, scratch, NULL, 0, work);           \
    }                                                                                      \
    void in_bf16(__VA_ARGS__, void *scratch, void *shared, int stage, kc_work *work) {     \
        times_weights(forward, out, left, rows, matrix, scratch, shared, stage, work);     \
    }

PROVIDERS(kc_linear_variable, kc_linear_variable_bf16, true, KC_VARIABLE_MATRIX,
          float *out, const float *left, const float *weights, SIZES)
PROVIDERS(kc_linear_widened, kc_linear_widened_bf16, true, KC_WIDENED_MATRIX,
          float *out, const void *left, const void *weights, SIZES, kc_float_type type)
PROVIDERS(kc_linear_decoded, kc_linear_decoded_bf16, true, KC_DECODED_MATRIX,
          float *out, const float *left, const void *weights, SIZES, kc_format format)

PROVIDERS(kc_linear_gradient_variable, kc_linear_gradient_variable_bf16, false, KC_VARIABLE_MATRIX,
          float *out, const float *left, const float *weights, SIZES)
PROVIDERS(kc_linear_gradient_widened, kc_linear_gradient_widened_bf16, false, KC_WIDENED_MATRIX,
          float *out, const float *left, const void *weights, SIZES, kc_float_type type)
PROVIDERS(kc_linear_gradient_decoded, kc_linear_gradient_decoded_bf16, false, KC_DECODED_MATRIX,
          float *out, const float *left, const void *weights, SIZES, kc_format format)

/* Like kc_transpose of up to TURNED_ROWS rows, to the rounded numbers from `first` on of each line. */
static void turn_rounded(float *to, size_t stride, size_t first, const float *from, size_t from_stride, size_t rows,
                         size_t columns) {
    bool pairs = kc_has_bf16_dot();
    for (size_t column = 0; column < columns; column += KC_PANEL) {
        _Alignas(KC_LINE) float turned[KC_PANEL][TURNED_ROWS];
        size_t count = kc_min(KC_PANEL, columns - column);
        kc_transpose(turned[0], TURNED_ROWS, from + column, from_stride, rows, count);
        for (size_t i = 0; i < count; i++)
            kc_bf16_row(pairs, to + (column + i) * stride + (pairs ? first / 2 : first), turned[i], rows);
    }
}

/* The first stage transposes dy. Its lines are padded, so that they do not compete for the same sets of a cache. */
static void add_weights_gradient(bool rounds, float *sum, const float *dy, const float *x, SIZES, void *scratch,
                                 float *shared, int stage, kc_work *work) {
    size_t stride = kc_round_up(rows, KC_PANEL) + KC_PANEL;
    if (stage == 0) {
        size_t down = kc_ceil_div(rows, TURNED_ROWS);
        KC_FOR_TILES(tile, work, kc_ceil_div(columns, TURNED_COLUMNS) * down) {
            size_t column = tile / down * TURNED_COLUMNS, row = tile % down * TURNED_ROWS;
            size_t high = kc_min(TURNED_ROWS, rows - row), wide = kc_min(TURNED_COLUMNS, columns - column);
            const float *from = dy + row * columns + column;
            if (rounds) turn_rounded(shared + column * stride, stride, row, from, columns, high, wide);
            else kc_transpose(shared + column * stride + row, stride, from, columns, high, wide);
        }
        return;
    }
    if (!rows) return;
    kc_matrix right = {x, rows, depth, .layout = KC_PLAIN_ROWS};
    kc_product_tiles(&(kc_whole_product){sum, shared, stride, columns, right, .adds = true, .rounds = rounds}, scratch, work);
}

void kc_add_weights_gradient(float *sum, const float *dy, const float *x, SIZES, void *scratch, void *shared, int stage,
                             kc_work *work) {
    add_weights_gradient(false, sum, dy, x, rows, columns, depth, scratch, shared, stage, work);
}

void kc_add_weights_gradient_bf16(float *sum, const float *dy, const float *x, SIZES, void *scratch, void *shared,
                                  int stage, kc_work *work) {
    add_weights_gradient(true, sum, dy, x, rows, columns, depth, scratch, shared, stage, work);
}
