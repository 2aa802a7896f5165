#include "elementwise/tiles.h"
#include "vector/math.h"

/* A number that orders scores totally, NaN included, with the two zeros equal. */
KC_INLINE uint32_t rank_of(const float *scores, size_t expert) {
    float score = scores[expert] + 0.0f;
    uint32_t bits;
    memcpy(&bits, &score, sizeof bits);
    return bits >> 31 ? ~bits : bits | 0x80000000u;
}

/* Puts the index `next` among the `found` best so far, of which at most `most` are kept. Gives their new number. */
KC_INLINE size_t consider(uint32_t *best, size_t found, size_t most, const float *scores, size_t next) {
    size_t at = found;
    for (; at && rank_of(scores, next) > rank_of(scores, best[at - 1]); at--)
        if (at < most) best[at] = best[at - 1];
    if (at < most) best[at] = (uint32_t)next;
    return kc_min(found + 1, most);
}

static void find_best(uint32_t *best, size_t most, const float *scores, size_t count) {
    for (size_t next = 0, found = 0; next < count; next++) found = consider(best, found, most, scores, next);
}

enum { MAX_GROUPS = 64, MAX_COUNTED = 2 }; /* the operation takes no more */

/* A bit for each group that is kept. */
static uint64_t best_groups(const float *scores, size_t groups, size_t group_size, size_t kept, size_t counted) {
    float sums[MAX_GROUPS] = {0};
    for (size_t group = 0; group < groups; group++, scores += group_size) {
        uint32_t leaders[MAX_COUNTED] = {0};
        find_best(leaders, counted, scores, group_size);
        for (size_t i = 0; i < counted; i++) sums[group] += scores[leaders[i]];
    }
    uint32_t best[MAX_GROUPS] = {0};
    uint64_t bits = 0;
    find_best(best, kept, sums, groups);
    for (size_t i = 0; i < kept; i++) bits |= (uint64_t)1 << best[i];
    return bits;
}

void kc_top_k(uint32_t *chosen, const float *scores, size_t rows, size_t experts, size_t slots, size_t groups,
              size_t kept_groups, size_t counted, kc_work *work) {
    size_t group_size = groups ? experts / groups : experts;
    KC_FOR_ROWS(row, work, rows, experts * slots) {
        const float *own = scores + row * experts;
        uint64_t kept = groups ? best_groups(own, groups, group_size, kept_groups, counted) : 1;
        for (size_t first = 0, found = 0; kept; first += group_size, kept >>= 1)
            for (size_t expert = first; kept & 1 && expert < first + group_size; expert++)
                found = consider(chosen + row * slots, found, slots, own, expert);
    }
}

void kc_every_expert(uint32_t *chosen, const float *x, size_t rows, size_t slots, kc_work *work) {
    (void)x; /* it only says how many rows there are */
    KC_FOR_ROWS(row, work, rows, slots)
        for (size_t slot = 0; slot < slots; slot++) chosen[row * slots + slot] = (uint32_t)slot;
}

void kc_chosen_scores(float *y, const float *scores, const uint32_t *chosen, size_t rows, size_t experts, size_t slots,
                      bool normalised, float epsilon, float factor, kc_work *work) {
    KC_FOR_ROWS(row, work, rows, 8 * slots) {
        const float *own = scores + row * experts;
        const uint32_t *picked = chosen + row * slots;
        float sum = 0;
        for (size_t i = 0; i < slots; i++) sum += own[picked[i]];
        float divisor = normalised ? sum + epsilon : 1;
        for (size_t i = 0; i < slots; i++) y[row * slots + i] = own[picked[i]] / divisor * factor;
    }
}

/* Runs the statement that follows for the `count` columns from `first` on that a block has in each slot. */
#define FOR_SLOTS(slot, first, count, block, columns)                                                    \
    for (size_t first = block.first, slot = first / (columns), count;                                    \
         first < block.end && (count = kc_min(block.end, (slot + 1) * (columns)) - first); first += count, slot++)

void kc_add_expert_bias(float *y, const float *x, const float *bias, const uint32_t *chosen, size_t rows, size_t slots,
                        size_t columns, kc_work *work) {
    size_t width = slots * columns;
    KC_FOR_BLOCK_ROWS(row, block, work, rows, width, 1)
        FOR_SLOTS(slot, first, count, block, columns) {
            const float *own = bias + chosen[row * slots + slot] * columns + first % columns;
            size_t place = row * width + first;
            KC_FOR_VECTORS(count) KC_STORE(y + place, f_add(KC_LOAD(x + place), KC_LOAD(own)));
        }
}

void kc_scale_experts(float *y, const float *x, const float *factors, const uint32_t *chosen, size_t rows, size_t slots,
                      size_t width, kc_work *work) {
    KC_FOR_BLOCK_ROWS(row, block, work, rows, width, 1)
        FOR_SLOTS(slot, first, count, block, width / slots) {
            vf factor = f_splat(factors[chosen[row * slots + slot]]);
            size_t place = row * width + first;
            KC_FOR_VECTORS(count) KC_STORE(y + place, f_mul(KC_LOAD(x + place), factor));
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
    KC_FOR_BLOCK_ROWS(row, block, work, rows, result, 1)
        for (size_t at = block.first; at < block.end; at += KC_LANES) {
            vf sum = f_splat(0);
            for (size_t pair = row * slots; pair < (row + 1) * slots; pair++)
                sum = f_fma(f_splat(weights[pair]), f_load_some(x + pair * result + at, block.end - at), sum);
            f_store_some(y + row * result + at, sum, block.end - at);
        }
}
