#include "product/product.h"
#include "vector/transpose.h"

enum { TURNED_ROWS = 16, TURNED_COLUMNS = 1024 };

/* `forward` multiplies rows of inputs; otherwise they are rows of the gradient of the outputs. */
static void times_weights(bool forward, float *out, const float *left, size_t rows, kc_matrix weights, void *scratch,
                          kc_work *work) {
    size_t stride = forward ? weights.length : weights.lines;
    kc_product_tiles(&(kc_whole_product){out, left, stride, rows, weights, forward, false}, scratch, work);
}

#define SIZES size_t rows, size_t columns, size_t depth
#define TIMES_WEIGHTS(forward, ...) \
    times_weights(forward, out, left, rows, (kc_matrix){weights, columns, depth, __VA_ARGS__}, scratch, work)

void kc_linear_variable(float *out, const float *left, const float *weights, SIZES, void *scratch, kc_work *work) {
    TIMES_WEIGHTS(true, .layout = KC_PLAIN_ROWS);
}

void kc_linear_widened(float *out, const void *left, const void *weights, SIZES, kc_float_type type, void *scratch,
                       kc_work *work) {
    TIMES_WEIGHTS(true, .layout = KC_FLOAT_PANELS, .type = type);
}

void kc_linear_decoded(float *out, const float *left, const void *weights, SIZES, kc_format format, void *scratch,
                       kc_work *work) {
    TIMES_WEIGHTS(true, .layout = KC_QUANTIZED_PANELS, .format = format);
}

void kc_linear_gradient_variable(float *out, const float *left, const float *weights, SIZES, void *scratch,
                                 kc_work *work) {
    TIMES_WEIGHTS(false, .layout = KC_PLAIN_ROWS);
}

void kc_linear_gradient_widened(float *out, const float *left, const void *weights, SIZES, kc_float_type type,
                                void *scratch, kc_work *work) {
    TIMES_WEIGHTS(false, .layout = KC_FLOAT_PANELS, .type = type);
}

void kc_linear_gradient_decoded(float *out, const float *left, const void *weights, SIZES, kc_format format,
                                void *scratch, kc_work *work) {
    TIMES_WEIGHTS(false, .layout = KC_QUANTIZED_PANELS, .format = format);
}

/* The first stage transposes dy. Its lines are padded, so that they do not compete for the same sets of a cache. */
void kc_add_weights_gradient(float *sum, const float *dy, const float *x, SIZES, void *scratch, void *shared, int stage,
                             kc_work *work) {
    size_t stride = kc_round_up(rows, KC_PANEL) + KC_PANEL;
    if (stage == 0) {
        size_t down = kc_ceil_div(rows, TURNED_ROWS);
        KC_FOR_TILES(tile, work, kc_ceil_div(columns, TURNED_COLUMNS) * down) {
            size_t column = tile / down * TURNED_COLUMNS, row = tile % down * TURNED_ROWS;
            kc_transpose((float *)shared + column * stride + row, stride, dy + row * columns + column, columns,
                         kc_min(TURNED_ROWS, rows - row), kc_min(TURNED_COLUMNS, columns - column));
        }
        return;
    }
    if (!rows) return;
    kc_matrix right = {x, rows, depth, .layout = KC_PLAIN_ROWS};
    kc_product_tiles(&(kc_whole_product){sum, shared, stride, columns, right, false, true}, scratch, work);
}
