#include <string.h>

#include "elementwise/tiles.h"
#include "vector/math.h"

KC_INLINE float exp_of(float x) { return f_first(kc_exp(f_splat(x))); }

void kc_route_weights_gradient(float *y, const float *dy, const float *scores, const uint32_t *chosen,
                               const float *factors, size_t rows, size_t experts, size_t slots, bool among_chosen,
                               kc_work *work) {
    KC_FOR_ROWS(row, work, rows, experts * slots) {
        const float *own = scores + row * experts;
        const uint32_t *picked = chosen + row * slots;
        float *of_scores = memset(y + 2 * row * experts, 0, 2 * experts * sizeof *y), *of_factors = of_scores + experts;
        size_t count = among_chosen ? slots : experts;
        float largest = -__builtin_inff(), total = 0, all_pulls = 0;
        for (size_t i = 0; i < count; i++)
            if (own[among_chosen ? picked[i] : i] > largest) largest = own[among_chosen ? picked[i] : i];
        for (size_t i = 0; i < count; i++) total += exp_of(own[among_chosen ? picked[i] : i] - largest);
        for (size_t i = 0; i < slots; i++) {
            float of_factor = dy[row * slots + i] * (exp_of(own[picked[i]] - largest) / total);
            float pull = of_factor * factors[picked[i]];
            of_factors[picked[i]] += of_factor;
            of_scores[picked[i]] += pull;
            all_pulls += pull;
        }
        for (size_t i = 0; i < count; i++) {
            size_t expert = among_chosen ? picked[i] : i;
            of_scores[expert] -= all_pulls * (exp_of(own[expert] - largest) / total);
        }
    }
}

void kc_chosen_scores_gradient(float *y, const float *dy, const float *scores, const uint32_t *chosen, size_t rows,
                               size_t experts, size_t slots, bool normalised, float epsilon, float factor,
                               kc_work *work) {
    KC_FOR_ROWS(row, work, rows, experts) {
        float *own = memset(y + row * experts, 0, experts * sizeof *y);
        float sum = 0, pulls = 0;
        for (size_t pair = row * slots; pair < (row + 1) * slots; pair++) {
            sum += scores[row * experts + chosen[pair]];
            pulls += scores[row * experts + chosen[pair]] * dy[pair];
        }
        float divisor = normalised ? sum + epsilon : 1;
        float mean = normalised ? pulls / divisor : 0;
        for (size_t pair = row * slots; pair < (row + 1) * slots; pair++)
            own[chosen[pair]] += (dy[pair] - mean) / divisor * factor;
    }
}

void kc_mix_experts_gradient(float *dx, const float *dy, const float *weights, size_t rows, size_t slots, size_t size,
                             kc_work *work) {
    KC_FOR_ROWS(pair, work, rows * slots, size)
        KC_FOR_VECTORS(size) KC_STORE(dx + pair * size, f_mul(KC_LOAD(dy + pair / slots * size), f_splat(weights[pair])));
}

void kc_mix_weights_gradient(float *y, const float *dy, const float *x, size_t rows, size_t width, size_t size,
                             kc_work *work) {
    size_t slots = width / size;
    KC_FOR_ROWS(pair, work, rows * slots, size) y[pair] = kc_dot(dy + pair / slots * size, x + pair * size, size);
}

void kc_sum_slots(float *y, const float *x, size_t rows, size_t slots, size_t result, kc_work *work) {
    KC_FOR_ROWS(row, work, rows, slots * result)
        KC_FOR_VECTORS(result) {
            vf sum = KC_LOAD(x + row * slots * result);
            for (size_t slot = 1; slot < slots; slot++) sum = f_add(sum, KC_LOAD(x + (row * slots + slot) * result));
            KC_STORE(y + row * result, sum);
        }
}
