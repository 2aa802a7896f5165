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

void kc_clamped_swiglu_gradient(float *y, const float *dy, const float *gates, const float *ups, size_t rows, size_t width,
                                float alpha, float limit, kc_work *work) {
    vf most = f_splat(limit), zero = f_splat(0);
    KC_FOR_ROWS(row, work, rows, width)
        KC_FOR_VECTORS(width) {
            vf pull = KC_LOAD(dy + row * width), gate = KC_LOAD(gates + row * width), up = KC_LOAD(ups + row * width);
            vf held_gate = f_if_less(most, gate, most, gate);
            vf held_up = f_if_less(most, up, most, f_if_less(up, f_splat(-limit), f_splat(-limit), up));
            vf inner = f_mul(held_gate, f_splat(alpha)), share = kc_sigmoid(inner);
            vf of_gate = f_mul(f_mul(pull, f_add(held_up, f_splat(1))), f_fma(inner, kc_sigmoid_slope(inner), share));
            vf of_up = f_mul(pull, f_mul(held_gate, share));
            KC_STORE(y + 2 * row * width, f_if_less(most, gate, zero, of_gate));
            KC_STORE(y + (2 * row + 1) * width, f_if_less(most, f_from_bits(kc_magnitude_bits(up)), zero, of_up));
        }
}
