/* AVX2 with FMA and F16C, with or without AVX-VNNI. */
#include <immintrin.h>

enum { KC_LANES = 8, KC_REGISTERS = 16, KC_MUL_IS_SLOW = 1 };

typedef __m256 vf;
typedef __m256i vi;

/* Combines the upper half of the lanes with the lower, until lane 0 holds the result. */
#define KC_FOLD(combine, a)                                \
    (a = combine(a, _mm256_permute2f128_ps(a, a, 1)),      \
     a = combine(a, _mm256_permute_ps(a, 0x4e)), f_first(combine(a, _mm256_permute_ps(a, 0xb1))))
#define KC_FOLD_INTEGERS(combine, a)                       \
    (a = combine(a, _mm256_permute2x128_si256(a, a, 1)),   \
     a = combine(a, _mm256_shuffle_epi32(a, 0x4e)), _mm256_cvtsi256_si32(combine(a, _mm256_shuffle_epi32(a, 0xb1))))

KC_INLINE vi f_bits(vf a) { return _mm256_castps_si256(a); }
KC_INLINE vf f_from_bits(vi bits) { return _mm256_castsi256_ps(bits); }
KC_INLINE vf f_load(const float *from) { return _mm256_loadu_ps(from); }
KC_INLINE void f_store(float *to, vf a) { _mm256_storeu_ps(to, a); }
KC_INLINE vf f_splat(float a) { return _mm256_set1_ps(a); }
KC_INLINE float f_first(vf a) { return _mm256_cvtss_f32(a); }
KC_INLINE vf f_add(vf a, vf b) { return _mm256_add_ps(a, b); }
KC_INLINE vf f_sub(vf a, vf b) { return _mm256_sub_ps(a, b); }
KC_INLINE vf f_mul(vf a, vf b) { return _mm256_mul_ps(a, b); }
KC_INLINE vf f_div(vf a, vf b) { return _mm256_div_ps(a, b); }
KC_INLINE vf f_sqrt(vf a) { return _mm256_sqrt_ps(a); }
KC_INLINE void f_transpose(vf square[KC_LANES]) {
    vf pairs[8], fours[8];
    KC_UNROLL for (int i = 0; i < 8; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(square[i], square[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(square[i], square[i + 1]);
    }
    KC_UNROLL for (int i = 0; i < 4; i++) {
        fours[2 * i] = _mm256_shuffle_ps(pairs[i / 2 * 4 + i % 2], pairs[i / 2 * 4 + i % 2 + 2], 0x44);
        fours[2 * i + 1] = _mm256_shuffle_ps(pairs[i / 2 * 4 + i % 2], pairs[i / 2 * 4 + i % 2 + 2], 0xee);
    }
    KC_UNROLL for (int i = 0; i < 4; i++) {
        square[i] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x20);
        square[i + 4] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x31);
    }
}
KC_INLINE vf f_swap_lanes(vf a, int distance) {
    if (distance == 4) return _mm256_permute2f128_ps(a, a, 1);
    return distance == 2 ? _mm256_permute_ps(a, 0x4e) : _mm256_permute_ps(a, 0xb1);
}
KC_INLINE vf f_fma(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
KC_INLINE vf f_max(vf a, vf b) { return _mm256_max_ps(a, b); }
KC_INLINE float f_largest(vf a) { return KC_FOLD(f_max, a); }
KC_INLINE vf f_if_less(vf a, vf b, vf then, vf otherwise) {
    return _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}
KC_INLINE float f_tree_sum(vf a) { return KC_FOLD(f_add, a); }
KC_INLINE vf f_from_int(vi a) { return _mm256_cvtepi32_ps(a); }
KC_INLINE vi f_round(vf a) { return _mm256_cvtps_epi32(a); }

KC_INLINE vf f_load_bf16(const uint16_t *from) {
    return f_from_bits(_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from)), 16));
}
KC_INLINE vf f_load_f16(const uint16_t *from) { return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from)); }
KC_INLINE void f_store_f16(uint16_t *to, vf a) {
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}

KC_INLINE vi i_load(const void *from) { return _mm256_loadu_si256(from); }
KC_INLINE void i_store(void *to, vi a) { _mm256_storeu_si256(to, a); }
KC_INLINE __m128i narrowed(vi a) { return _mm_packs_epi32(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1)); }
KC_INLINE void i_store_halves(void *to, vi a) { _mm_storeu_si128(to, narrowed(a)); }
KC_INLINE void i_store_bytes(int8_t *to, vi a) { _mm_storel_epi64((void *)to, _mm_packs_epi16(narrowed(a), narrowed(a))); }
KC_INLINE vi i_splat(int32_t a) { return _mm256_set1_epi32(a); }
KC_INLINE vi i_add(vi a, vi b) { return _mm256_add_epi32(a, b); }
KC_INLINE vi i_mul(vi a, vi b) { return _mm256_mullo_epi32(a, b); }
KC_INLINE vi i_max(vi a, vi b) { return _mm256_max_epi32(a, b); }
KC_INLINE int32_t i_largest(vi a) { return KC_FOLD_INTEGERS(i_max, a); }
KC_INLINE int32_t i_sum(vi a) { return KC_FOLD_INTEGERS(i_add, a); }
KC_INLINE vi i_and(vi a, vi b) { return _mm256_and_si256(a, b); }
KC_INLINE vi i_or(vi a, vi b) { return _mm256_or_si256(a, b); }
KC_INLINE vi i_xor(vi a, vi b) { return _mm256_xor_si256(a, b); }
KC_INLINE vi i_shift_left(vi a, int bits) { return _mm256_slli_epi32(a, bits); }
KC_INLINE vi i_shift_right(vi a, int bits) { return _mm256_srli_epi32(a, bits); }
KC_INLINE vi i_look_up(const int8_t table[16], vi bytes) {
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table)), bytes);
}

#ifdef KC_TARGET_AVX_VNNI
enum { KC_WIDE_ZERO = 128 };
#define KC_DOT_IS_16_BIT 0

/* Written as assembly because GCC copies the accumulator around the intrinsic. */
KC_INLINE vi i_dot_wide(vi sum, vi weights, vi activations) {
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(activations));
    return sum;
}
KC_INLINE vi i_dot(vi sum, vi weights, vi activations) { return i_dot_wide(sum, weights, activations); }
KC_INLINE vi i_dot_halves(vi sum, vi a, vi b) { return _mm256_dpwssd_avx_epi32(sum, a, b); }
#else
enum { KC_WIDE_ZERO = 0 };
#define KC_DOT_IS_16_BIT 1

/* Stops the compiler from regrouping a chain of additions, which would spill every term. */
KC_INLINE vi in_order(vi sum) {
    __asm__("" : "+x"(sum));
    return sum;
}
KC_INLINE vi i_dot_halves(vi sum, vi a, vi b) { return in_order(i_add(sum, _mm256_madd_epi16(a, b))); }
/* Two products and then their two additions run a tenth faster on Zen 3 than each product with its own. */
KC_INLINE void i_dot_halves_twice(vi *first, vi *second, vi a, vi first_b, vi second_b) {
    vi product;
    __asm__("vpmaddwd %4, %3, %2\n\tvpmaddwd %5, %3, %3\n\tvpaddd %2, %0, %0\n\tvpaddd %3, %1, %1"
            : "+x"(*first), "+x"(*second), "=&x"(product), "+&x"(a)
            : "x"(first_b), "x"(second_b));
}
KC_INLINE vi i_dot(vi sum, vi weights, vi activations) {
    return in_order(_mm256_add_epi16(sum, _mm256_maddubs_epi16(weights, activations)));
}
/* The same order, for i_dot. */
KC_INLINE void i_dot_twice(vi *first, vi *second, const vi weights[2], vi activations) {
    vi product;
    __asm__("vpmaddubsw %3, %4, %2\n\tvpmaddubsw %3, %5, %3\n\tvpaddw %2, %0, %0\n\tvpaddw %3, %1, %1"
            : "+x"(*first), "+x"(*second), "=&x"(product), "+&x"(activations)
            : "x"(weights[0]), "x"(weights[1]));
}
/* What i_dot must start from to take `zero` off each weight, for runs of 2, 4 or 8 lanes of these activations. Each lane
 * gets that of its run. */
KC_INLINE vi i_centring(vi activations, int zero, int lanes) {
    vi sums = _mm256_maddubs_epi16(_mm256_set1_epi8((char)zero), activations);
    KC_UNROLL for (int distance = 1; distance < lanes; distance *= 2)
        sums = _mm256_add_epi16(sums, f_bits(f_swap_lanes(f_from_bits(sums), distance)));
    return _mm256_sub_epi16(i_splat(0), sums);
}
KC_INLINE vi i_load_as_halves(const int8_t *from) { return _mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)from)); }
/* Two of each lane's signed bytes, from `first` on, as its halves. */
KC_INLINE vi i_signed_halves(vi bytes, int first) {
    vi lanes = _mm256_set_epi32(0xc000c00, 0x8000800, 0x4000400, 0, 0xc000c00, 0x8000800, 0x4000400, 0);
    return _mm256_srai_epi16(_mm256_shuffle_epi8(bytes, i_add(lanes, i_splat(first << 8 | (first + 1) << 24))), 8);
}
KC_INLINE vi i_halves(vi bytes, int low, int high, int zero) {
    vi lanes = _mm256_set_epi32(0xc000c, 0x80008, 0x40004, 0, 0xc000c, 0x80008, 0x40004, 0);
    vi halves = _mm256_shuffle_epi8(bytes, i_add(lanes, i_splat((int32_t)0x80008000u + low + (high << 16))));
    return _mm256_sub_epi16(halves, _mm256_set1_epi16((short)zero));
}
/* Unsigned weights would saturate, so their signs move to the activations, which are never -128. */
KC_INLINE vi i_dot_wide(vi sum, vi weights, vi activations) {
    vi pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(activations, weights));
    return i_dot_halves(sum, pairs, _mm256_set1_epi16(1));
}
#endif
