#include <math.h>

#include "elementwise/tiles.h"
#include "quantize/chunk.h"

KC_INLINE float inverse_rms(const float *x, size_t count, float epsilon) {
    return 1 / sqrtf(kc_sum(x, count, true) / (float)count + epsilon);
}

KC_INLINE void scale(float *y, const float *x, const float *weight, size_t count, float factor) {
    for (size_t at = 0; at < count; at += KC_LANES) {
        vf normed = f_mul(f_load_some(x + at, count - at), f_splat(factor));
        f_store_some(y + at, f_mul(normed, f_load_some(weight + at, count - at)), count - at);
    }
}

void kc_rms_norm(float *y, const float *x, const float *weight, size_t rows, size_t width, size_t group, float epsilon,
                 kc_work *work) {
    KC_FOR_RUNS(row, at, work, rows, width, group)
        scale(y + at, x + at, weight, group, inverse_rms(x + at, group, epsilon));
}

static void norm_and_quantize(void *y, const float *x, const float *weight, size_t row, size_t rows, size_t width,
                              float epsilon, kc_activation_type type) {
    float factor = inverse_rms(x, width, epsilon);
    for (size_t at = 0; at < width; at += KC_CHUNK) {
        _Alignas(64) float normed[KC_CHUNK];
        size_t count = kc_min(KC_CHUNK, width - at);
        scale(normed, x + at, weight + at, count, factor);
        kc_quantize_chunk(kc_plain_step, type, y, at / KC_CHUNK * rows + row, normed, count);
    }
}

void kc_rms_norm_quantize(void *y, const float *x, const float *weight, size_t rows, size_t width, float epsilon,
                          kc_activation_type type, kc_work *work) {
    KC_FOR_ROWS(row, work, rows, width) norm_and_quantize(y, x + row * width, weight, row, rows, width, epsilon, type);
}

void kc_add_rms_norm_quantize(void *y, float *sum, const float *left, const float *right, const float *weight,
                              size_t rows, size_t width, float epsilon, kc_activation_type type, kc_work *work) {
    KC_FOR_ROWS(row, work, rows, width) {
        for (size_t at = row * width; at < (row + 1) * width; at += KC_LANES)
            f_store(sum + at, f_add(f_load(left + at), f_load(right + at)));
        norm_and_quantize(y, sum + row * width, weight, row, rows, width, epsilon, type);
    }
}
