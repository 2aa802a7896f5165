/* AVX-512 with VNNI. */
#include <immintrin.h>

enum { KC_LANES = 16, KC_REGISTERS = 32, KC_WIDE_ZERO = 128, KC_MUL_IS_SLOW = 1 };
#define KC_DOT_IS_16_BIT 0

typedef __m512 vf;
typedef __m512i vi;

KC_INLINE vi f_bits(vf a) { return _mm512_castps_si512(a); }
KC_INLINE vf f_from_bits(vi bits) { return _mm512_castsi512_ps(bits); }
KC_INLINE vf f_load(const float *from) { return _mm512_loadu_ps(from); }
KC_INLINE void f_store(float *to, vf a) { _mm512_storeu_ps(to, a); }
KC_INLINE vf f_splat(float a) { return _mm512_set1_ps(a); }
KC_INLINE float f_first(vf a) { return _mm512_cvtss_f32(a); }
KC_INLINE vf f_add(vf a, vf b) { return _mm512_add_ps(a, b); }
KC_INLINE vf f_sub(vf a, vf b) { return _mm512_sub_ps(a, b); }
KC_INLINE vf f_mul(vf a, vf b) { return _mm512_mul_ps(a, b); }
KC_INLINE vf f_div(vf a, vf b) { return _mm512_div_ps(a, b); }
KC_INLINE vf f_sqrt(vf a) { return _mm512_sqrt_ps(a); }
/* Each round interleaves the first half of the vectors with the second. */
KC_INLINE void f_transpose(vf square[KC_LANES]) {
    const vi low = _mm512_set_epi32(23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
    const vi high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    KC_UNROLL for (int round = 0; round < 4; round++) {
        vf zipped[16];
        KC_UNROLL for (int i = 0; i < 16; i++)
            zipped[i] = _mm512_permutex2var_ps(square[i / 2], i % 2 ? high : low, square[i / 2 + 8]);
        KC_UNROLL for (int i = 0; i < 16; i++) square[i] = zipped[i];
    }
}
KC_INLINE vf f_swap_lanes(vf a, int distance) {
    if (distance == 8) return _mm512_shuffle_f32x4(a, a, 0x4e);
    if (distance == 4) return _mm512_shuffle_f32x4(a, a, 0xb1);
    return distance == 2 ? _mm512_permute_ps(a, 0x4e) : _mm512_permute_ps(a, 0xb1);
}
KC_INLINE vf f_fma(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
KC_INLINE vf f_max(vf a, vf b) { return _mm512_max_ps(a, b); }
KC_INLINE float f_largest(vf a) { return _mm512_reduce_max_ps(a); }
KC_INLINE vf f_if_less(vf a, vf b, vf then, vf otherwise) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), otherwise, then);
}
KC_INLINE float f_tree_sum(vf a) {
    a = f_add(a, _mm512_shuffle_f32x4(a, a, 0x4e));
    a = f_add(a, _mm512_shuffle_f32x4(a, a, 0xb1));
    a = f_add(a, _mm512_permute_ps(a, 0x4e));
    return f_first(f_add(a, _mm512_permute_ps(a, 0xb1)));
}
KC_INLINE vf f_from_int(vi a) { return _mm512_cvtepi32_ps(a); }
KC_INLINE vi f_round(vf a) { return _mm512_cvtps_epi32(a); }

KC_INLINE vf f_load_bf16(const uint16_t *from) {
    return f_from_bits(_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from)), 16));
}
KC_INLINE vf f_load_f16(const uint16_t *from) { return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from)); }
KC_INLINE void f_store_f16(uint16_t *to, vf a) {
    _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}

KC_INLINE vi i_load(const void *from) { return _mm512_loadu_si512(from); }
KC_INLINE void i_store(void *to, vi a) { _mm512_storeu_si512(to, a); }
KC_INLINE void i_store_bytes(int8_t *to, vi a) { _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8(a)); }
KC_INLINE void i_store_halves(void *to, vi a) { _mm256_storeu_si256(to, _mm512_cvtepi32_epi16(a)); }
KC_INLINE vi i_splat(int32_t a) { return _mm512_set1_epi32(a); }
KC_INLINE vi i_add(vi a, vi b) { return _mm512_add_epi32(a, b); }
KC_INLINE vi i_mul(vi a, vi b) { return _mm512_mullo_epi32(a, b); }
KC_INLINE vi i_max(vi a, vi b) { return _mm512_max_epi32(a, b); }
KC_INLINE int32_t i_largest(vi a) { return _mm512_reduce_max_epi32(a); }
KC_INLINE int32_t i_sum(vi a) { return _mm512_reduce_add_epi32(a); }
KC_INLINE vi i_and(vi a, vi b) { return _mm512_and_si512(a, b); }
KC_INLINE vi i_or(vi a, vi b) { return _mm512_or_si512(a, b); }
KC_INLINE vi i_xor(vi a, vi b) { return _mm512_xor_si512(a, b); }
KC_INLINE vi i_shift_left(vi a, int bits) { return _mm512_slli_epi32(a, (unsigned)bits); }
KC_INLINE vi i_shift_right(vi a, int bits) { return _mm512_srli_epi32(a, (unsigned)bits); }
KC_INLINE vi i_look_up(const int8_t table[16], vi bytes) {
    return _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table)), bytes);
}

/* Written as assembly because GCC copies the accumulator around the intrinsic. */
KC_INLINE vi i_dot_wide(vi sum, vi weights, vi activations) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(activations));
    return sum;
}
KC_INLINE vi i_dot(vi sum, vi weights, vi activations) { return i_dot_wide(sum, weights, activations); }
KC_INLINE vi i_dot_halves(vi sum, vi a, vi b) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
