#include "elementwise/tiles.h"
#include "vector/ggml_math.h"

void kc_silu_ggml(float *y, const float *x, size_t rows, size_t width, kc_work *work) {
    KC_ELEMENTWISE(x, x, f_div(a, f_add(f_splat(1), kc_ggml_exp(f_sub(f_splat(0), a)))))
}
