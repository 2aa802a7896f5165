/* 64-bit Arm NEON with the dot product extension. */
#include <arm_neon.h>

enum { KC_LANES = 4, KC_REGISTERS = 32, KC_WIDE_ZERO = 0, KC_MUL_IS_SLOW = 0 };
#define KC_DOT_IS_16_BIT 0

typedef float32x4_t vf;
typedef int32x4_t vi;

KC_INLINE vi f_bits(vf a) { return vreinterpretq_s32_f32(a); }
KC_INLINE vf f_from_bits(vi bits) { return vreinterpretq_f32_s32(bits); }
KC_INLINE vf f_load(const float *from) { return vld1q_f32(from); }
KC_INLINE void f_store(float *to, vf a) { vst1q_f32(to, a); }
KC_INLINE vf f_splat(float a) { return vdupq_n_f32(a); }
KC_INLINE float f_first(vf a) { return vgetq_lane_f32(a, 0); }
KC_INLINE vf f_add(vf a, vf b) { return vaddq_f32(a, b); }
KC_INLINE vf f_sub(vf a, vf b) { return vsubq_f32(a, b); }
KC_INLINE vf f_mul(vf a, vf b) { return vmulq_f32(a, b); }
KC_INLINE vf f_div(vf a, vf b) { return vdivq_f32(a, b); }
KC_INLINE vf f_sqrt(vf a) { return vsqrtq_f32(a); }
KC_INLINE void f_transpose(vf square[KC_LANES]) {
    float32x4x2_t even = vzipq_f32(square[0], square[2]), odd = vzipq_f32(square[1], square[3]);
    KC_UNROLL for (int i = 0; i < 2; i++) {
        square[2 * i] = vzip1q_f32(even.val[i], odd.val[i]);
        square[2 * i + 1] = vzip2q_f32(even.val[i], odd.val[i]);
    }
}
KC_INLINE vf f_swap_lanes(vf a, int distance) { return distance == 2 ? vextq_f32(a, a, 2) : vrev64q_f32(a); }
KC_INLINE vf f_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
KC_INLINE vf f_max(vf a, vf b) { return vmaxq_f32(a, b); }
KC_INLINE float f_largest(vf a) { return vmaxvq_f32(a); }
KC_INLINE vf f_if_less(vf a, vf b, vf then, vf otherwise) { return vbslq_f32(vcltq_f32(a, b), then, otherwise); }
KC_INLINE float f_tree_sum(vf a) { return vaddv_f32(vadd_f32(vget_low_f32(a), vget_high_f32(a))); }
KC_INLINE vf f_from_int(vi a) { return vcvtq_f32_s32(a); }
KC_INLINE vi f_round(vf a) { return vcvtnq_s32_f32(a); }

KC_INLINE vf f_load_bf16(const uint16_t *from) { return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(from), 16)); }
KC_INLINE vf f_load_f16(const uint16_t *from) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from))); }
KC_INLINE void f_store_f16(uint16_t *to, vf a) { vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(a))); }

KC_INLINE vi i_load(const void *from) { return vreinterpretq_s32_u8(vld1q_u8(from)); }
KC_INLINE void i_store(void *to, vi a) { vst1q_u8(to, vreinterpretq_u8_s32(a)); }
KC_INLINE void i_store_bytes(int8_t *to, vi a) {
    int32_t word = vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(vmovn_s32(a), vmovn_s32(a)))), 0);
    memcpy(to, &word, sizeof word);
}
KC_INLINE void i_store_halves(void *to, vi a) { vst1_u8(to, vreinterpret_u8_s16(vmovn_s32(a))); }
KC_INLINE vi i_splat(int32_t a) { return vdupq_n_s32(a); }
KC_INLINE vi i_add(vi a, vi b) {
    return vreinterpretq_s32_u32(vaddq_u32(vreinterpretq_u32_s32(a), vreinterpretq_u32_s32(b)));
}
KC_INLINE vi i_mul(vi a, vi b) { return vmulq_s32(a, b); }
KC_INLINE vi i_max(vi a, vi b) { return vmaxq_s32(a, b); }
KC_INLINE int32_t i_largest(vi a) { return vmaxvq_s32(a); }
KC_INLINE int32_t i_sum(vi a) { return vaddvq_s32(a); }
KC_INLINE vi i_and(vi a, vi b) { return vandq_s32(a, b); }
KC_INLINE vi i_or(vi a, vi b) { return vorrq_s32(a, b); }
KC_INLINE vi i_xor(vi a, vi b) { return veorq_s32(a, b); }
KC_INLINE vi i_shift_left(vi a, int bits) { return vreinterpretq_s32_u32(vreinterpretq_u32_s32(a) << bits); }
KC_INLINE vi i_shift_right(vi a, int bits) { return vreinterpretq_s32_u32(vreinterpretq_u32_s32(a) >> bits); }
KC_INLINE vi i_look_up(const int8_t table[16], vi bytes) {
    return vreinterpretq_s32_s8(vqtbl1q_s8(vld1q_s8(table), vreinterpretq_u8_s32(bytes)));
}

KC_INLINE vi i_dot_wide(vi sum, vi weights, vi activations) {
    return vdotq_s32(sum, vreinterpretq_s8_s32(weights), vreinterpretq_s8_s32(activations));
}
KC_INLINE vi i_dot(vi sum, vi weights, vi activations) { return i_dot_wide(sum, weights, activations); }
/* For bytes that are unsigned on both sides. */
KC_INLINE vi i_dot_unsigned(vi sum, vi a, vi b) {
    return vreinterpretq_s32_u32(vdotq_u32(vreinterpretq_u32_s32(sum), vreinterpretq_u8_s32(a), vreinterpretq_u8_s32(b)));
}
/* A tile narrows each operand once for all of its products. */
KC_INLINE vi i_dot_halves(vi sum, vi a, vi b) {
    return vmlal_s16(vmlal_s16(sum, vmovn_s32(a), vmovn_s32(b)), vshrn_n_s32(a, 16), vshrn_n_s32(b, 16));
}
