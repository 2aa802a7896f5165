#include <math.h>

#include "elementwise/tiles.h"

void kc_rms_norm_ggml(float *y, const float *x, const float *weight, size_t rows, size_t width, size_t group,
                      float epsilon, kc_work *work) {
    KC_FOR_RUNS(row, first, work, rows, width, group) {
        double squares = 0;
        for (size_t at = first; at < first + group; at++) squares += x[at] * x[at];
        float factor = 1 / sqrtf((float)(squares / (double)group) + epsilon);
        for (size_t at = 0; at < group; at++) y[first + at] = x[first + at] * factor * weight[at];
    }
}
