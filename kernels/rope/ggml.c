#include "elementwise/tiles.h"
#include "vector/glibc.h"

void kc_stepped_rotations_ggml(float *y, const uint32_t *positions, const float *divisors, size_t rows, size_t pairs,
                               float ratio, float scale, kc_work *work) {
    KC_FOR_ROWS(row, work, rows, 8 * pairs) {
        float product = (float)positions[row], *cosines = y + 2 * row * pairs;
        for (size_t i = 0; i < pairs; i++, product *= ratio)
            kc_glibc_cos_sin(scale * (product / divisors[i]), &cosines[i], &cosines[pairs + i]);
    }
}

void kc_rope_ggml(float *y, const float *x, const float *rotations, size_t rows, size_t width, size_t head_size,
                  size_t pairs, bool adjacent, kc_work *work) {
    size_t stride = adjacent ? 2 : 1, apart = adjacent ? 1 : pairs;
    KC_FOR_RUNS(row, head, work, rows, width, head_size) {
        const float *cosines = rotations + 2 * row * pairs, *sines = cosines + pairs;
        for (size_t i = 0, at = head; i < pairs; i++, at += stride) {
            float first = x[at], second = x[at + apart];
            y[at] = fmaf(first, cosines[i], -(second * sines[i]));
            y[at + apart] = fmaf(first, sines[i], second * cosines[i]);
        }
        for (size_t at = head + 2 * pairs; at < head + head_size; at++) y[at] = x[at];
    }
}
