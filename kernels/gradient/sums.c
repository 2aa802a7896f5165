/* Each strip of columns has one owner, which adds the rows in order. */
#include "vector/math.h"

enum { STRIP = 128 };

KC_INLINE void add_rows(float *sum, const float *x, const uint32_t *targets, size_t skipped, size_t rows, size_t width,
                        kc_work *work) {
    KC_FOR_TILES(strip, work, kc_ceil_div(width, STRIP))
        for (size_t first = strip * STRIP, row = 0; row < rows; row++) {
            if (targets && targets[row] == skipped) continue;
            float *own = sum + (targets ? targets[row] : 0) * width + first;
            KC_FOR_VECTORS(kc_min(STRIP, width - first))
                KC_STORE(own, f_add(KC_LOAD(own), KC_LOAD(x + row * width + first)));
        }
}

void kc_add_column_sums(float *sum, const float *x, size_t rows, size_t width, size_t group, kc_work *work) {
    add_rows(sum, x, NULL, 0, rows * (width / group), group, work);
}

void kc_add_embedding_gradient(float *sum, const float *dy, const uint32_t *tokens, size_t rows, size_t width,
                               size_t skipped, kc_work *work) {
    add_rows(sum, dy, tokens, skipped, rows, width, work);
}
