/* Picks the next token: suppression, repetition penalty, temperature, top-k, top-p, min-p, then a Gumbel-max draw.
 * Tokens rank by their scores, and then by the lowest id. Nothing is sorted. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kerncast.h"
#include "noise.h"

/* Each array has the vocabulary's length, padded to whole rows of KC_SUM_LANES. */
struct kc_sampler {
    size_t vocabulary, padded, suppressed_count;
    float *scores;
    float *weights; /* in proportion to the probabilities, and zero for a token that is ruled out */
    uint32_t *heap;
    uint32_t *suppressed;
};

static const int32_t LANES[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

kc_status kc_sampler_open(size_t vocabulary, const uint32_t *suppressed, size_t suppressed_count, kc_sampler **out) {
    if (suppressed_count >= vocabulary || vocabulary > INT32_MAX - KC_SUM_LANES) return KC_BAD_ARGUMENT;
    for (size_t i = 0; i < suppressed_count; i++)
        if (suppressed[i] >= vocabulary || (i && suppressed[i] <= suppressed[i - 1])) return KC_BAD_ARGUMENT;
    size_t padded = kc_round_up(vocabulary, KC_SUM_LANES);
    size_t arrays = 2 * padded * sizeof(float) + (padded + suppressed_count) * sizeof(uint32_t);
    kc_sampler *sampler = malloc(sizeof *sampler + arrays);
    if (!sampler) return KC_OUT_OF_MEMORY;
    *sampler = (kc_sampler){.vocabulary = vocabulary, .padded = padded, .suppressed_count = suppressed_count};
    sampler->scores = (float *)(sampler + 1);
    sampler->weights = sampler->scores + padded;
    sampler->heap = (uint32_t *)(sampler->weights + padded);
    sampler->suppressed = sampler->heap + padded;
    for (size_t i = vocabulary; i < padded; i++) sampler->scores[i] = -INFINITY;
    for (size_t i = 0; i < suppressed_count; i++) sampler->suppressed[i] = suppressed[i];
    *out = sampler;
    return KC_OK;
}

void kc_sampler_close(kc_sampler *sampler) { free(sampler); }

float kc_sampling_noise(uint64_t seed, size_t position, uint32_t token) {
    return noise_of(noise_key(seed, position), token);
}

static bool precedes(const float *scores, uint32_t a, uint32_t b) {
    return scores[a] > scores[b] || (scores[a] == scores[b] && a < b);
}

/* In a heap with the worst token on top. */
static void sift_down(const float *scores, uint32_t *heap, size_t size, size_t at) {
    uint32_t token = heap[at];
    for (size_t child; (child = 2 * at + 1) < size; at = child) {
        if (child + 1 < size && precedes(scores, heap[child], heap[child + 1])) child++;
        if (!precedes(scores, token, heap[child])) break;
        heap[at] = heap[child];
    }
    heap[at] = token;
}

/* The token that `rank` others precede. */
static uint32_t token_of_rank(kc_sampler *sampler, size_t rank) {
    const float *scores = sampler->scores;
    uint32_t *heap = sampler->heap;
    for (size_t i = 0; i <= rank; i++) heap[i] = (uint32_t)i;
    for (size_t i = (rank + 1) / 2; i--;) sift_down(scores, heap, rank + 1, i);
    float worst = scores[heap[0]];
    for (size_t token = rank + 1; token < sampler->vocabulary; token++) {
        if (scores[token] <= worst) continue;
        heap[0] = (uint32_t)token;
        sift_down(scores, heap, rank + 1, 0);
        worst = scores[heap[0]];
    }
    return heap[0];
}

/* Rules out this token, and all that it precedes. */
static void cut_from(kc_sampler *sampler, uint32_t token) {
    const float *scores = sampler->scores;
    float *weights = sampler->weights;
    vf score = f_splat(scores[token]), zero = f_splat(0);
    size_t own = token / KC_LANES * KC_LANES;
    for (size_t at = 0; at < own; at += KC_LANES)
        f_store(weights + at, f_if_less(f_load(scores + at), score, zero, f_load(weights + at)));
    for (size_t at = own; at < own + KC_LANES; at++)
        if (!precedes(scores, (uint32_t)at, token)) weights[at] = 0;
    for (size_t at = own + KC_LANES; at < sampler->padded; at += KC_LANES)
        f_store(weights + at, f_if_less(score, f_load(scores + at), f_load(weights + at), zero));
}

/* The token with the largest weight over its noise, from those of at least `least`. The likeliest is always one. */
static uint32_t draw(const kc_sampler *sampler, uint64_t key, float least, uint32_t likeliest) {
    uint32_t winner = likeliest;
    float record = 1 / noise_of(key, likeliest);
    for (size_t first = 0; first < sampler->padded; first += KC_SUM_LANES) {
        /* Next to no token comes near, and that shows without a logarithm. */
        vf bar = f_splat(0.99f * record), excess = f_splat(0);
        KC_UNROLL for (size_t at = first; at < first + KC_SUM_LANES; at += KC_LANES) {
            vf uniform = uniform_of(noise_bits(key, i_add(i_load(LANES), i_splat((int32_t)at))));
            excess = f_max(excess, f_sub(f_load(sampler->weights + at), f_mul(bar, uniform)));
        }
        if (!(f_largest(excess) > 0)) continue;
        for (uint32_t token = (uint32_t)first; token < first + KC_SUM_LANES; token++) {
            float weight = sampler->weights[token];
            float ratio = weight > 0 && weight >= least ? weight / noise_of(key, token) : 0;
            if (ratio > record) record = ratio, winner = token;
        }
    }
    return winner;
}

static uint32_t pick_at_random(kc_sampler *sampler, const kc_sampling *sampling, uint32_t likeliest, size_t position) {
    vf best = f_splat(sampler->scores[likeliest]), temperature = f_splat(sampling->temperature);
    for (size_t at = 0; at < sampler->padded; at += KC_LANES)
        f_store(sampler->weights + at, kc_exp(f_div(f_sub(f_load(sampler->scores + at), best), temperature)));
    if (sampling->top_k && sampling->top_k < sampler->vocabulary)
        cut_from(sampler, token_of_rank(sampler, sampling->top_k));

    /* The winner among all tokens is the winner among any that include it. So top-p needs no threshold: where those that
     * precede a winner are enough by themselves, the draw is made again among them. */
    uint64_t key = noise_key(sampling->seed, position);
    if (sampling->top_p == 1) return draw(sampler, key, sampling->min_p, likeliest);
    float enough = sampling->top_p * kc_sum(sampler->weights, sampler->padded, false);
    for (;;) {
        uint32_t winner = draw(sampler, key, sampling->min_p, likeliest);
        if (winner == likeliest) return winner;
        cut_from(sampler, winner);
        if (kc_sum(sampler->weights, sampler->padded, false) < enough) return winner;
    }
}

kc_status kc_sample(kc_sampler *sampler, const kc_sampling *sampling, const float *logits, const uint32_t *history,
                    size_t history_length, uint32_t *token) {
    size_t vocabulary = sampler->vocabulary;
    float *scores = sampler->scores, penalty = sampling->repetition_penalty;
    bool are_shares = sampling->top_p >= 0 && sampling->top_p <= 1 && sampling->min_p >= 0 && sampling->min_p <= 1;
    if (!(are_shares && sampling->temperature >= 0 && sampling->temperature < INFINITY && penalty > 0))
        return KC_BAD_ARGUMENT;

    memcpy(scores, logits, vocabulary * sizeof *scores);
    for (size_t i = 0; penalty != 1 && i < history_length; i++) {
        if (history[i] >= vocabulary) return KC_INDEX_OUT_OF_RANGE;
        float logit = logits[history[i]];
        scores[history[i]] = logit < 0 ? logit * penalty : logit / penalty;
    }
    if (!kc_all_finite(scores, vocabulary)) return KC_NOT_FINITE;
    for (size_t i = 0; i < sampler->suppressed_count; i++) scores[sampler->suppressed[i]] = -INFINITY;

    float best = kc_largest(scores, sampler->padded);
    size_t likeliest = 0;
    while (f_largest(f_load(scores + likeliest)) < best) likeliest += KC_LANES;
    while (scores[likeliest] < best) likeliest++;
    *token = (uint32_t)likeliest;
    if (sampling->temperature > 0) *token = pick_at_random(sampler, sampling, *token, history_length);
    return KC_OK;
}
