/* Puts one head of a token in a cache of floats. */
#ifndef KC_KV_APPEND_HEAD_H
#define KC_KV_APPEND_HEAD_H

#include "vector/vector.h"

/* Rounds to FP16. The key's elements go `key_stride` apart, and those of any value side by side. */
KC_INLINE void kc_store_head(uint16_t *keys, size_t key_stride, uint16_t *values, const float *key, const float *value,
                             size_t head_size) {
    for (size_t at = 0; at < head_size; at += KC_LANES) {
        uint16_t rounded[KC_LANES];
        size_t count = kc_min(KC_LANES, head_size - at);
        f_store_f16(rounded, f_load_some(key + at, count));
        for (size_t i = 0; i < count; i++) keys[(at + i) * key_stride] = rounded[i];
        if (!value) continue;
        f_store_f16(count == KC_LANES ? values + at : rounded, f_load_some(value + at, count));
        if (count < KC_LANES) memcpy(values + at, rounded, count * sizeof *values);
    }
}

/* The same with no rounding. */
KC_INLINE void kc_copy_head(float *keys, size_t key_stride, float *values, const float *key, const float *value,
                            size_t head_size) {
    for (size_t at = 0; at < head_size; at++) keys[at * key_stride] = key[at];
    if (value) memcpy(values, value, head_size * sizeof *value);
}

#endif
