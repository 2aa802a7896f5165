/* Arm's product of 8-bit matrices, and the moves that it needs. Here a vector is two halves of 8 bytes. */
#ifndef KC_I8MM_H
#define KC_I8MM_H

#include "vector/vector.h"

/* Lane 2i + j gains the dot product of half i of `rows` and half j of `columns`, whose bytes are signed. */
KC_INLINE vi i_matrix_dot(vi sum, vi rows, vi columns) {
    return vmmlaq_s32(sum, vreinterpretq_s8_s32(rows), vreinterpretq_s8_s32(columns));
}

KC_INLINE vi i_load_halves(const void *low, const void *high) {
    return vreinterpretq_s32_u8(vcombine_u8(vld1_u8(low), vld1_u8(high)));
}

KC_INLINE vi i_load_half_twice(const void *from) {
    uint64_t half;
    memcpy(&half, from, sizeof half);
    return vreinterpretq_s32_u64(vdupq_n_u64(half));
}

KC_INLINE void f_store_halves(float *low, float *high, vf a) {
    vst1_f32(low, vget_low_f32(a));
    vst1_f32(high, vget_high_f32(a));
}

/* One half of `a`, then the same of `b`. */
KC_INLINE vi i_join_halves(vi a, vi b, int half) {
    int64x2_t first = vreinterpretq_s64_s32(a), second = vreinterpretq_s64_s32(b);
    return vreinterpretq_s32_s64(half ? vzip2q_s64(first, second) : vzip1q_s64(first, second));
}

/* The lanes of one half of each, in turns. */
KC_INLINE vi i_interleave(vi a, vi b, int half) { return half ? vzip2q_s32(a, b) : vzip1q_s32(a, b); }

/* The sum of each half of `a`, then of `b`. */
KC_INLINE vi i_sum_halves(vi a, vi b) { return vpaddq_s32(a, b); }

#endif
