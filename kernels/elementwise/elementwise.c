#include "elementwise/tiles.h"
#include "quantize/chunk.h"

void kc_add(float *y, const float *left, const float *right, size_t rows, size_t width, kc_work *work) {
    KC_ELEMENTWISE(left, right, f_add(a, b))
}

void kc_mul(float *y, const float *left, const float *right, size_t rows, size_t width, kc_work *work) {
    KC_ELEMENTWISE(left, right, f_mul(a, b))
}

void kc_silu_rows(float *y, const float *x, size_t rows, size_t width, kc_work *work) {
    KC_ELEMENTWISE(x, x, kc_silu(a))
}

void kc_silu_mul(float *y, const float *gate, const float *up, size_t rows, size_t width, kc_work *work) {
    KC_ELEMENTWISE(gate, up, f_mul(kc_silu(a), b))
}

KC_INLINE void gate_and_quantize(bool gelu, void *y, const float *gate, const float *up, size_t rows, size_t width,
                                 kc_activation_type type, kc_work *work) {
    KC_FOR_ROW_CHUNKS(row, chunk, work, rows, width) {
        _Alignas(64) float gated[KC_CHUNK];
        size_t first = row * width + chunk * KC_CHUNK, count = kc_min(KC_CHUNK, width - chunk * KC_CHUNK);
        for (size_t at = 0; at < count; at += KC_LANES) {
            vf a = f_load(gate + first + at);
            f_store(gated + at, f_mul(gelu ? kc_gelu_tanh(a) : kc_silu(a), f_load(up + first + at)));
        }
        kc_quantize_chunk(kc_plain_step, type, y, chunk * rows + row, gated, count);
    }
}

void kc_silu_mul_quantize(void *y, const float *gate, const float *up, size_t rows, size_t width,
                          kc_activation_type type, kc_work *work) {
    gate_and_quantize(false, y, gate, up, rows, width, type, work);
}

void kc_gelu_tanh_mul_quantize(void *y, const float *gate, const float *up, size_t rows, size_t width,
                               kc_activation_type type, kc_work *work) {
    gate_and_quantize(true, y, gate, up, rows, width, type, work);
}

void kc_sigmoid_rows(float *y, const float *x, size_t rows, size_t width, kc_work *work) {
    KC_ELEMENTWISE(x, x, kc_sigmoid(a))
}

void kc_softplus_rows(float *y, const float *x, size_t rows, size_t width, kc_work *work) {
    KC_ELEMENTWISE(x, x, kc_softplus(a))
}

void kc_gelu_tanh_rows(float *y, const float *x, size_t rows, size_t width, kc_work *work) {
    KC_ELEMENTWISE(x, x, kc_gelu_tanh(a))
}

void kc_gelu_rows(float *y, const float *x, size_t rows, size_t width, kc_work *work) {
    KC_ELEMENTWISE(x, x, kc_gelu(a))
}

KC_INLINE vf at_least(vf x, float least) { return f_if_less(x, f_splat(least), f_splat(least), x); }
KC_INLINE vf at_most(vf x, float most) { return f_if_less(f_splat(most), x, f_splat(most), x); }

void kc_clamp(float *y, const float *x, size_t rows, size_t width, float least, float most, kc_work *work) {
    KC_ELEMENTWISE(x, x, at_most(at_least(a, least), most))
}

KC_INLINE vf clamped_swiglu(vf gate, vf up, float alpha, float limit) {
    gate = at_most(gate, limit);
    up = at_most(at_least(up, -limit), limit);
    return f_mul(f_mul(gate, kc_sigmoid(f_mul(gate, f_splat(alpha)))), f_add(up, f_splat(1)));
}

void kc_clamped_swiglu(float *y, const float *gate, const float *up, size_t rows, size_t width, float alpha, float limit,
                       kc_work *work) {
    KC_ELEMENTWISE(gate, up, clamped_swiglu(a, b, alpha, limit))
}

void kc_log10_rows(float *y, const float *x, size_t rows, size_t width, float least, kc_work *work) {
    KC_ELEMENTWISE(x, x, kc_log10(at_least(a, least)))
}

void kc_relu_squared(float *y, const float *x, size_t rows, size_t width, kc_work *work) {
    KC_ELEMENTWISE(x, x, f_if_less(a, f_splat(0), f_splat(0), f_mul(a, a)))
}

void kc_scale(float *y, const float *x, size_t rows, size_t width, float factor, kc_work *work) {
    KC_ELEMENTWISE(x, x, f_mul(a, f_splat(factor)))
}

void kc_soft_cap(float *y, const float *x, size_t rows, size_t width, float cap, kc_work *work) {
    KC_ELEMENTWISE(x, x, f_fma(kc_tanh(f_div(a, f_splat(cap))), f_splat(cap), f_mul(a, f_splat(0))))
}

KC_INLINE void by_column(bool adds, float *y, const float *x, const float *weight, size_t rows, size_t width,
                         kc_work *work) {
    KC_FOR_BLOCK_ROWS(row, block, work, rows, width, 1)
        for (size_t at = block.first; at < block.end; at += KC_LANES) {
            vf a = f_load_some(x + row * width + at, block.end - at), b = f_load_some(weight + at, block.end - at);
            f_store_some(y + row * width + at, adds ? f_add(a, b) : f_mul(a, b), block.end - at);
        }
}

void kc_add_bias(float *y, const float *x, const float *weight, size_t rows, size_t width, kc_work *work) {
    by_column(true, y, x, weight, rows, width, work);
}

void kc_scale_columns(float *y, const float *x, const float *weight, size_t rows, size_t width, kc_work *work) {
    by_column(false, y, x, weight, rows, width, work);
}
