#include <math.h>

#include "elementwise/tiles.h"
#include "vector/math.h"

void kc_layer_norm(float *y, const float *x, const float *weight, const float *bias, size_t rows, size_t width,
                   float epsilon, kc_work *work) {
    KC_FOR_ROWS(row, work, rows, width) {
        float *out = y + row * width;
        kc_centre(out, x + row * width, width);
        vf factor = f_splat(1 / sqrtf(kc_sum(out, width, true) / (float)width + epsilon));
        for (size_t at = 0, left = width; at < width; at += KC_LANES, left -= KC_LANES) {
            vf normed = f_mul(f_load_some(out + at, left), factor);
            f_store_some(out + at, f_fma(normed, f_load_some(weight + at, left), f_load_some(bias + at, left)), left);
        }
    }
}
