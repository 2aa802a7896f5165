#include <math.h>

#include "elementwise/tiles.h"
#include "vector/math.h"

static void centre(float *to, const float *from, size_t count) {
    vf mean = f_splat(kc_sum(from, count, false) / (float)count);
    KC_FOR_VECTORS(count) KC_STORE(to, f_sub(KC_LOAD(from), mean));
}

void kc_norm_gradient(float *y, const float *dy, const float *x, const float *weight, size_t rows, size_t width,
                      size_t group, float epsilon, bool centred, void *scratch, kc_work *work) {
    KC_FOR_ROWS(i, work, rows * (width / group), group) {
        float *pulls = y + i * group;
        const float *own = x + i * group;
        KC_FOR_VECTORS(group) KC_STORE(pulls, f_mul(KC_LOAD(dy + i * group), KC_LOAD(weight)));
        if (centred) {
            centre(pulls, pulls, group);
            centre(scratch, own, group);
            own = scratch;
        }
        float spread = kc_sum(own, group, true) / (float)group + epsilon;
        vf against = f_splat(-(kc_dot(pulls, own, group) / (float)group / spread)), factor = f_splat(1 / sqrtf(spread));
        KC_FOR_VECTORS(group) KC_STORE(pulls, f_mul(f_fma(KC_LOAD(own), against, KC_LOAD(pulls)), factor));
    }
}
