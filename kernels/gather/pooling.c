#include <math.h>

#include "vector/math.h"

void kc_pool_rows(float *y, const float *x, const uint32_t *firsts, const uint32_t *lasts, size_t texts, size_t width,
                  bool largest, bool by_root, kc_work *work) {
    KC_FOR_TILES(text, work, texts) {
        size_t last = lasts[text], first = kc_min(firsts[text], last);
        float *pooled = memcpy(y + text * width, x + first * width, width * sizeof *y);
        for (size_t row = first + 1; row <= last; row++)
            KC_FOR_VECTORS(width) {
                vf old = KC_LOAD(pooled), next = KC_LOAD(x + row * width);
                KC_STORE(pooled, largest ? f_fma(next, f_splat(0), f_if_less(old, next, next, old)) : f_add(old, next));
            }
        float count = largest ? 1 : (float)(last + 1 - first);
        KC_FOR_VECTORS(width) KC_STORE(pooled, f_div(KC_LOAD(pooled), f_splat(by_root ? sqrtf(count) : count)));
    }
}
