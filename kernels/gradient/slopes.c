#include "elementwise/tiles.h"
#include "vector/math.h"

KC_INLINE vf gelu_tanh_slope(vf x) {
    vf square = f_mul(x, x), inner = f_mul(x, f_fma(square, f_splat(0.071354814f), f_splat(1.5957692f)));
    vf stretch = f_mul(x, f_fma(square, f_splat(0.21406445f), f_splat(1.5957692f)));
    return f_fma(stretch, kc_sigmoid_slope(inner), kc_sigmoid(inner));
}

#define OPERANDS float *y, const float *dy, const float *x, size_t rows, size_t width

void kc_silu_gradient(OPERANDS, kc_work *work) {
    KC_ELEMENTWISE(dy, x, f_mul(a, f_fma(b, kc_sigmoid_slope(b), kc_sigmoid(b))))
}

void kc_sigmoid_gradient(OPERANDS, kc_work *work) { KC_ELEMENTWISE(dy, x, f_mul(a, kc_sigmoid_slope(b))) }

void kc_gelu_tanh_gradient(OPERANDS, kc_work *work) { KC_ELEMENTWISE(dy, x, f_mul(a, gelu_tanh_slope(b))) }

void kc_relu_squared_gradient(OPERANDS, kc_work *work) {
    KC_ELEMENTWISE(dy, x, f_mul(a, f_if_less(b, f_splat(0), f_splat(0), f_add(b, b))))
}

void kc_soft_cap_gradient(OPERANDS, float cap, kc_work *work) {
    KC_ELEMENTWISE(dy, x, f_mul(a, f_mul(f_splat(4), kc_sigmoid_slope(f_mul(f_splat(2), f_div(b, f_splat(cap)))))))
}
