/* The noise of Gumbel-max sampling: a number for each seed, position and token. Two models with one seed get the same
 * noise, and so draw the same token wherever their probabilities allow. */
#ifndef KC_NOISE_H
#define KC_NOISE_H

#include "vector/math.h"

/* From the SplitMix64 finaliser. */
static uint64_t noise_key(uint64_t seed, size_t position) {
    uint64_t bits = seed;
    for (int round = 0; round < 2; round++) {
        bits += 0x9e3779b97f4a7c15u * (round ? (uint64_t)position + 1 : 1);
        bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
        bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
        bits ^= bits >> 31;
    }
    return bits;
}

KC_INLINE vi mixed(vi bits, int shift, uint32_t factor) {
    return i_mul(i_xor(bits, i_shift_right(bits, shift)), i_splat((int32_t)factor));
}

/* 31 random bits for each token. */
KC_INLINE vi noise_bits(uint64_t key, vi tokens) {
    vi bits = mixed(i_add(tokens, i_splat((int32_t)(uint32_t)key)), 16, 0x85ebca6bu);
    bits = mixed(i_xor(bits, i_splat((int32_t)(uint32_t)(key >> 32))), 13, 0xc2b2ae35u);
    return i_shift_right(mixed(bits, 16, 0x9e3779b1u), 1);
}

/* Above 0, and at most 1. The noise is never less. */
KC_INLINE vf uniform_of(vi bits) { return f_mul(f_add(f_from_int(bits), f_splat(0.5f)), f_splat(0x1p-31f)); }

/* -ln(1 - uniform). Near zero, where an unlikely token wins, a series keeps its precision. */
static float noise_of(uint64_t key, uint32_t token) {
    vi bits = noise_bits(key, i_splat((int32_t)token));
    float uniform = f_first(uniform_of(bits));
    if (uniform < 0x1p-6f) return uniform + uniform * uniform * (0.5f + uniform * (1.0f / 3 + uniform * 0.25f));
    return f_first(kc_log10(uniform_of(i_xor(bits, i_splat(INT32_MAX))))) * -2.302585f;
}

#endif
