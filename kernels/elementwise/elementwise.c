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

void kc_silu_mul_quantize(void *y, const float *gate, const float *up, size_t rows, size_t width,
                          kc_activation_type type, kc_work *work) {
    KC_FOR_ROW_CHUNKS(row, chunk, work, rows, width) {
        _Alignas(64) float gated[KC_CHUNK];
        size_t first = row * width + chunk * KC_CHUNK, count = kc_min(KC_CHUNK, width - chunk * KC_CHUNK);
        for (size_t at = 0; at < count; at += KC_LANES)
            f_store(gated + at, f_mul(kc_silu(f_load(gate + first + at)), f_load(up + first + at)));
        kc_quantize_chunk(kc_plain_step, type, y, chunk * rows + row, gated, count);
    }
}
