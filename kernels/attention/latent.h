/* In a latent cache the values are the keys' first elements. Their product sums over tokens, and not over dimensions,
 * so a chunk's keys are laid out as values before its queries read them. */
#ifndef KC_ATTENTION_LATENT_H
#define KC_ATTENTION_LATENT_H

#include "layout/kv_codes.h"
#include "vector/transpose.h"

enum { LATENT_PANEL = 16 };

/* Makes a panel's words from as many runs of numbers, `stride` bytes apart, as a word holds. */
KC_INLINE void interleave(kc_kv_type type, void *to, const uint8_t *from, size_t stride) {
    uint32_t words[LATENT_PANEL] = {0};
    KC_UNROLL for (size_t run = 0; run < kc_codes_per_word(type); run++) {
        uint16_t halves[LATENT_PANEL];
        uint8_t bytes[LATENT_PANEL];
        memcpy(type == KC_KV_Q8 ? (void *)bytes : halves, from + run * stride, LATENT_PANEL * kc_code_bytes(type));
        for (size_t at = 0; at < LATENT_PANEL; at++)
            words[at] |= type == KC_KV_Q8 ? (uint32_t)bytes[at] << 8 * run : (uint32_t)halves[at] << 16 * run;
    }
    memcpy(to, words, sizeof words);
}

/* Takes a panel of tokens, and of their dimensions `count` from `first` on: at most a panel's words. */
KC_INLINE void halves_as_values(uint8_t *values, const uint8_t *keys, size_t token, size_t first, size_t count,
                                size_t value_size) {
    _Alignas(64) float pairs[LATENT_PANEL][LATENT_PANEL];
    for (size_t pair = 0; pair < count / 2; pair++)
        interleave(KC_KV_F16, pairs[pair], keys + 2 * ((first + 2 * pair) * KC_KV_CHUNK + token), 2 * KC_KV_CHUNK);
    float *to = (float *)(values + 2 * (token * value_size + first));
    kc_transpose(to, value_size / 2, pairs[0], LATENT_PANEL, count / 2, LATENT_PANEL);
}

/* The same in FP32. */
KC_INLINE void floats_as_values(uint8_t *values, const uint8_t *keys, size_t token, size_t first, size_t count,
                                size_t value_size) {
    const float *from = (const float *)keys + first * KC_KV_CHUNK + token;
    kc_transpose((float *)values + token * value_size + first, value_size, from, KC_KV_CHUNK, count, LATENT_PANEL);
}

/* The same for codes. */
KC_INLINE void codes_as_values(kc_kv_type type, uint8_t *values, const uint8_t *keys, size_t token, size_t first,
                               size_t count, size_t head_size) {
    size_t bytes = kc_code_bytes(type), per_word = kc_codes_per_word(type);
    _Alignas(64) float by_token[LATENT_PANEL][LATENT_PANEL];
    const float *from = (const float *)(keys + (token * head_size + first * LATENT_PANEL) * bytes);
    kc_transpose(by_token[0], LATENT_PANEL, from, LATENT_PANEL, count / per_word, LATENT_PANEL);
    for (size_t at = 0; at < count; at += LATENT_PANEL)
        for (size_t i = 0; i < LATENT_PANEL; i += per_word) {
            uint8_t *line = values + ((first + at) * KC_KV_CHUNK + (token + i) * LATENT_PANEL) * bytes;
            interleave(type, line, (const uint8_t *)by_token[i] + at * bytes, sizeof *by_token);
        }
}

/* For a chunk's first `tokens`. */
KC_INLINE void keys_as_values(kc_kv_type type, uint8_t *values, const uint8_t *keys, size_t tokens, size_t head_size,
                              size_t value_size) {
    size_t strip = LATENT_PANEL * kc_codes_per_word(type);
    for (size_t token = 0; token < tokens; token += LATENT_PANEL)
        for (size_t first = 0; first < value_size; first += strip) {
            size_t count = kc_min(strip, value_size - first);
            if (type == KC_KV_F16) halves_as_values(values, keys, token, first, count, value_size);
            else if (type == KC_KV_F32) floats_as_values(values, keys, token, first, count, value_size);
            else codes_as_values(type, values, keys, token, first, count, head_size);
        }
}

#endif
