#include "elementwise/tiles.h"
#include "vector/math.h"

/* A number that orders scores totally, NaN included, with the two zeros equal. */
KC_INLINE uint32_t rank_of(const float *scores, size_t expert) {
    float score = scores[expert] + 0.0f;
    uint32_t bits;
    memcpy(&bits, &score, sizeof bits);
    return bits >> 31 ? ~bits : bits | 0x80000000u;
}

void kc_top_k(uint32_t *chosen, const float *scores, size_t rows, size_t experts, size_t slots, kc_work *work) {
    KC_FOR_ROWS(row, work, rows, experts * slots) {
        const float *own = scores + row * experts;
        uint32_t *best = chosen + row * slots;
        for (size_t expert = 0; expert < experts; expert++) {
            size_t at = kc_min(expert, slots);
            for (; at && rank_of(own, expert) > rank_of(own, best[at - 1]); at--)
                if (at < slots) best[at] = best[at - 1];
            if (at < slots) best[at] = (uint32_t)expert;
        }
    }
}

void kc_route_weights(float *y, const float *scores, const uint32_t *chosen, const float *factors, size_t rows,
                      size_t experts, size_t slots, bool among_chosen, kc_work *work) {
    KC_FOR_ROWS(row, work, rows, experts * slots) {
        const float *own = scores + row * experts;
        const uint32_t *picked = chosen + row * slots;
        size_t count = among_chosen ? slots : experts;
        float largest = -__builtin_inff(), total = 0;
        for (size_t i = 0; i < count; i++)
            if (own[among_chosen ? picked[i] : i] > largest) largest = own[among_chosen ? picked[i] : i];
        for (size_t i = 0; i < count; i++)
            total += f_first(kc_exp(f_splat(own[among_chosen ? picked[i] : i] - largest)));
        for (size_t i = 0; i < slots; i++)
            y[row * slots + i] = f_first(kc_exp(f_splat(own[picked[i]] - largest))) / total * factors[picked[i]];
    }
}

void kc_mix_experts(float *y, const float *x, const float *weights, size_t rows, size_t slots, size_t result,
                    kc_work *work) {
    KC_FOR_ROWS(row, work, rows, slots * result)
        for (size_t at = 0; at < result; at += KC_LANES) {
            vf sum = f_splat(0);
            for (size_t pair = row * slots; pair < (row + 1) * slots; pair++)
                sum = f_fma(f_splat(weights[pair]), f_load_some(x + pair * result + at, result - at), sum);
            f_store_some(y + row * result + at, sum, result - at);
        }
}
