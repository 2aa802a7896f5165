/* Turns a head of a query, a key or a value into integer codes and a scale. */
#ifndef KC_KV_APPEND_CODES_H
#define KC_KV_APPEND_CODES_H

#include "layout/kv_codes.h"
#include "vector/math.h"

enum { KC_MAX_HEAD = 4096 }; /* the maps take no larger one */

/* The Hadamard transform works on the longest runs that it can. Doing it twice multiplies by this. */
KC_INLINE size_t kc_rotation_size(size_t padded) { return padded & -padded; }

/* Spreads a large element over all the others, so that it does not set the scale. Takes the first `count`. */
KC_INLINE void kc_rotate(float *head, size_t count, size_t padded) {
    static const float SIGNS[4][16] = {
        {1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1},
        {1, 1, -1, -1, 1, 1, -1, -1, 1, 1, -1, -1, 1, 1, -1, -1},
        {1, 1, 1, 1, -1, -1, -1, -1, 1, 1, 1, 1, -1, -1, -1, -1},
        {1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1, -1},
    };
    for (size_t at = 0; at < count; at += KC_LANES) {
        vf lanes = f_load(head + at);
        KC_UNROLL for (int stage = 0; stage < 4; stage++)
            if (1 << stage < KC_LANES) lanes = f_fma(lanes, f_load(SIGNS[stage]), f_swap_lanes(lanes, 1 << stage));
        f_store(head + at, lanes);
    }
    for (size_t distance = KC_LANES; distance < kc_rotation_size(padded); distance *= 2)
        for (size_t first = 0; first < count; first += 2 * distance)
            for (float *at = head + first; at < head + first + distance; at += KC_LANES) {
                vf low = f_load(at), high = f_load(at + distance);
                f_store(at, f_add(low, high));
                f_store(at + distance, f_sub(low, high));
            }
}

/* What turns a vector into codes, and what turns them back. */
typedef struct {
    float inverse, scale;
} kc_scaling;

/* Makes `most` of the largest magnitude. A negligible vector has the scale 0, and one that is not finite NaN. */
KC_INLINE kc_scaling kc_scaling_to(float most, vi magnitude_bits) {
    int32_t bits = i_largest(magnitude_bits);
    float largest = f_first(f_from_bits(i_splat(bits)));
    if (bits >= KC_INFINITY_BITS) return (kc_scaling){0, __builtin_nanf("")};
    if (largest < 0x1p-55f) return (kc_scaling){0, 0};
    return (kc_scaling){most / largest, largest / most};
}

/* The same for a smaller `inverse`. */
KC_INLINE kc_scaling kc_scaling_by(float inverse) { return (kc_scaling){inverse, 1 / inverse}; }

KC_INLINE vi kc_codes_of(const float *from, kc_scaling scaling) {
    return scaling.inverse > 0 ? f_round(f_mul(f_load(from), f_splat(scaling.inverse))) : i_splat(0);
}

/* A query counts as a key. A latent is a key and a value at once. */
typedef enum { KC_KEY, KC_VALUE, KC_LATENT } kc_head_role;

/* Leaves in `head` what is to be scaled. At 16 bits a value has 14, and a query or key a length of at most 46,000:
 * then no dot product passes 32. */
KC_INLINE kc_scaling kc_prepare_head(kc_kv_type type, kc_head_role role, float *head, const float *from, size_t head_size) {
    size_t padded = kc_padded_head(head_size);
    for (size_t at = 0; at < padded; at += KC_LANES)
        f_store(head + at, at < head_size ? f_load_some(from + at, head_size - at) : f_splat(0));
    if (type == KC_KV_Q8) kc_rotate(head, padded, padded);
    vi magnitudes = i_splat(0);
    for (size_t at = 0; at < padded; at += KC_LANES) magnitudes = i_max(magnitudes, kc_magnitude_bits(f_load(head + at)));
    kc_scaling scaling = kc_scaling_to(type == KC_KV_Q8 ? 127 : role == KC_KEY ? 32767 : 16383, magnitudes);
    if (type == KC_KV_Q8 || role == KC_VALUE || !(scaling.inverse > 0)) return scaling;
    float by_length = 46000 / __builtin_sqrtf(kc_sum(head, padded, true));
    return by_length < scaling.inverse ? kc_scaling_by(by_length) : scaling;
}

/* Writes the codes as a cache has them, side by side, and gives their scale. */
KC_INLINE float cache_codes(kc_kv_type type, kc_head_role role, uint8_t *codes, const float *from, size_t head_size) {
    _Alignas(64) float head[KC_MAX_HEAD];
    kc_scaling scaling = kc_prepare_head(type, role, head, from, head_size);
    for (size_t at = 0; at < kc_padded_head(head_size); at += KC_LANES)
        if (type == KC_KV_I16) i_store_halves(codes + 2 * at, kc_codes_of(head + at, scaling));
        else i_store_bytes((int8_t *)codes + at, kc_codes_of(head + at, scaling));
    return scaling.scale;
}

/* A latent cache takes no `value`. */
KC_INLINE void kc_store_codes(kc_kv_type type, kc_kv_head to, size_t token, const float *key, const float *value,
                              size_t head_size) {
    size_t padded = kc_padded_head(head_size), bytes = kc_code_bytes(type), per_word = kc_codes_per_word(type);
    _Alignas(64) uint8_t codes[2 * KC_MAX_HEAD];
    to.key_scales[token] = cache_codes(type, value ? KC_KEY : KC_LATENT, codes, key, head_size);
    uint8_t *panel = to.keys + token / 16 * 16 * padded * bytes;
    for (size_t line = 0; line < padded / per_word; line++) {
        uint32_t word;
        memcpy(&word, codes + 4 * line, sizeof word);
        if (type == KC_KV_Q8) word ^= 0x80808080u;
        memcpy(panel + 4 * (line * 16 + token % 16), &word, sizeof word);
    }
    if (!value) return;
    to.value_scales[token] = cache_codes(type, KC_VALUE, codes, value, head_size);
    uint8_t *line = to.values + token / per_word * 64 + token % per_word * bytes;
    for (size_t first = 0; first < padded; first += 16, line += KC_KV_CHUNK * 16 * bytes)
        KC_UNROLL for (size_t at = 0; at < 16; at++)
            if (type == KC_KV_Q8) line[4 * at] = codes[first + at] ^ 0x80;
            else memcpy(line + 4 * at, codes + 2 * (first + at), 2);
}

#endif
