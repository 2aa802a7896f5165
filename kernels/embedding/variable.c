/* Reads weights that are being trained. */
#include "vector/math.h"

void kc_embedding_variable(float *y, const uint32_t *tokens, const float *table, size_t rows, size_t width,
                           kc_work *work) {
    KC_FOR_TILES(row, work, rows) memcpy(y + row * width, table + tokens[row] * width, width * sizeof *y);
}

void kc_read_vector(float *y, const float *x, size_t width, bool negated_exp, float plus, kc_work *work) {
    KC_FOR_TILES(only, work, 1)
        KC_FOR_VECTORS(width) {
            vf value = KC_LOAD(x), decay = kc_exp(kc_negated_magnitude(value));
            vf power = f_if_less(value, f_splat(0), decay, f_div(f_splat(1), decay));
            KC_STORE(y, f_add(negated_exp ? kc_negated_magnitude(power) : value, f_splat(plus)));
        }
}
