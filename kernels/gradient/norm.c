#include <math.h>

#include "elementwise/tiles.h"
#include "vector/math.h"

void kc_norm_gradient(float *y, const float *dy, const float *x, const float *weight, size_t rows, size_t width,
                      size_t group, float epsilon, bool centred, void *scratch, kc_work *work) {
    KC_FOR_ROWS(i, work, rows * (width / group), group) {
        float *pulls = y + i * group;
        const float *own = x + i * group;
        KC_FOR_VECTORS(group) KC_STORE(pulls, f_mul(KC_LOAD(dy + i * group), KC_LOAD(weight)));
        if (centred) {
            kc_centre(pulls, pulls, group);
            kc_centre(scratch, own, group);
            own = scratch;
        }
        float spread = kc_sum(own, group, true) / (float)group + epsilon;
        vf against = f_splat(-(kc_dot(pulls, own, group) / (float)group / spread)), factor = f_splat(1 / sqrtf(spread));
        KC_FOR_VECTORS(group) KC_STORE(pulls, f_mul(f_fma(KC_LOAD(own), against, KC_LOAD(pulls)), factor));
    }
}
