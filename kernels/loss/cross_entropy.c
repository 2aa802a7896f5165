#include "vector/math.h"

/* Fills `terms`, which may be the logits, and gives their sum. */
static float exponentiate(float *terms, const float *logits, size_t count, float largest) {
    KC_FOR_VECTORS(count) KC_STORE(terms, kc_exp(f_sub(KC_LOAD(logits), f_splat(largest))));
    return kc_sum(terms, count, false);
}

void kc_cross_entropy(float *y, const float *logits, const uint32_t *targets, size_t rows, size_t vocabulary,
                      void *scratch, kc_work *work) {
    KC_FOR_TILES(row, work, rows) {
        const float *own = logits + row * vocabulary;
        float largest = kc_largest(own, vocabulary), total = exponentiate(scratch, own, vocabulary, largest);
        vf shortfall = f_splat(largest - own[targets[row]]);
        y[row] = f_first(f_fma(kc_log10(f_splat(total)), f_splat(2.30258509299f), shortfall));
    }
}

void kc_cross_entropy_gradient(float *y, const float *logits, const uint32_t *targets, const float *dy, size_t rows,
                               size_t vocabulary, kc_work *work) {
    KC_FOR_TILES(row, work, rows) {
        const float *own = logits + row * vocabulary;
        float *terms = y + row * vocabulary, total = exponentiate(terms, own, vocabulary, kc_largest(own, vocabulary));
        terms[targets[row]] -= total;
        vf factor = f_splat(dy[row] / total);
        KC_FOR_VECTORS(vocabulary) KC_STORE(terms, f_mul(KC_LOAD(terms), factor));
    }
}
