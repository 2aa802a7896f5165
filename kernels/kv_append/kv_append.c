#include "kv_append/append.h"

#define APPEND(name, type)                                                                                   \
    void name(kc_state cache, const float *keys, const float *values, kc_segments segments, size_t kv_heads, \
              size_t head_size, size_t value_size, kc_work *work) {                                          \
        for (size_t i = 0; i < segments.count; i++)                                                          \
            kc_append_segment(type, cache, keys, value_size ? NULL : values, &segments.items[i], kv_heads,   \
                              head_size, work);                                                              \
    }

APPEND(kc_kv_append, KC_KV_F16)
APPEND(kc_kv_append_f32, KC_KV_F32)
APPEND(kc_kv_append_i16, KC_KV_I16)
APPEND(kc_kv_append_q8, KC_KV_Q8)
