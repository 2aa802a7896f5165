/* Plain C: a vector of one lane. */
#include <math.h>

enum { KC_LANES = 1, KC_REGISTERS = 16, KC_WIDE_ZERO = 128, KC_MUL_IS_SLOW = 0 };
#define KC_DOT_IS_16_BIT 0

typedef float vf;
typedef int32_t vi;

KC_INLINE vi f_bits(vf a) { vi bits; memcpy(&bits, &a, sizeof bits); return bits; }
KC_INLINE vf f_from_bits(vi bits) { vf a; memcpy(&a, &bits, sizeof a); return a; }
KC_INLINE vf f_load(const float *from) { return *from; }
KC_INLINE void f_store(float *to, vf a) { *to = a; }
KC_INLINE vf f_splat(float a) { return a; }
KC_INLINE float f_first(vf a) { return a; }
KC_INLINE vf f_add(vf a, vf b) { return a + b; }
KC_INLINE vf f_sub(vf a, vf b) { return a - b; }
KC_INLINE vf f_mul(vf a, vf b) { return a * b; }
KC_INLINE vf f_div(vf a, vf b) { return a / b; }
KC_INLINE vf f_sqrt(vf a) { return sqrtf(a); }
/* Lane j of vector i changes places with lane i of vector j. */
KC_INLINE void f_transpose(vf square[KC_LANES]) { (void)square; }
/* Lane i changes places with lane i ^ distance, a power of two below KC_LANES. */
KC_INLINE vf f_swap_lanes(vf a, int distance) { return (void)distance, a; }
/* a * b + c, rounded once */
KC_INLINE vf f_fma(vf a, vf b, vf c) { return fmaf(a, b, c); }
/* Targets differ on NaN and on the sign of zero, so callers must depend on neither. */
KC_INLINE vf f_max(vf a, vf b) { return a > b ? a : b; }
KC_INLINE float f_largest(vf a) { return a; }
KC_INLINE vf f_if_less(vf a, vf b, vf then, vf otherwise) { return a < b ? then : otherwise; }
/* Adds the upper half of the lanes to the lower, until one is left. */
KC_INLINE float f_tree_sum(vf a) { return a; }
KC_INLINE vf f_from_int(vi a) { return (float)a; }
/* To the nearest integer, ties to even, for magnitudes below 2^22. */
KC_INLINE vi f_round(vf a) { return f_bits(a + 0x1.8p23f) - f_bits(0x1.8p23f); }

KC_INLINE vf f_load_bf16(const uint16_t *from) { return f_from_bits((vi)((uint32_t)*from << 16)); }

KC_INLINE vf f_load_f16(const uint16_t *from) {
    vi magnitude = *from & 0x7fff;
    vf value = magnitude < 0x400    ? (float)magnitude * 0x1p-24f
               : magnitude < 0x7c00 ? f_from_bits((magnitude << 13) + (112 << 23))
                                    : f_from_bits(magnitude << 13 | 0x7f800000);
    return *from & 0x8000 ? -value : value;
}

/* Rounds to the nearest, ties to even; overflows to infinity. */
KC_INLINE void f_store_f16(uint16_t *to, vf a) {
    vi magnitude = f_bits(a) & 0x7fffffff, half;
    if (magnitude > 0x7f800000) half = 0x7e00;
    else if (magnitude >= f_bits(65536.0f)) half = 0x7c00;
    else if (magnitude < f_bits(0x1p-14f)) half = f_round(f_from_bits(magnitude) * 0x1p24f);
    else half = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    *to = (uint16_t)((f_bits(a) < 0 ? 0x8000 : 0) | half);
}

KC_INLINE vi i_load(const void *from) { vi a; memcpy(&a, from, sizeof a); return a; }
KC_INLINE void i_store(void *to, vi a) { memcpy(to, &a, sizeof a); }
/* Each lane, which must fit, as one byte. */
KC_INLINE void i_store_bytes(int8_t *to, vi a) { *to = (int8_t)a; }
/* Likewise as 16 bits. */
KC_INLINE void i_store_halves(void *to, vi a) { memcpy(to, &(int16_t){(int16_t)a}, sizeof(int16_t)); }
KC_INLINE vi i_splat(int32_t a) { return a; }
KC_INLINE vi i_add(vi a, vi b) { return (vi)((uint32_t)a + (uint32_t)b); }
KC_INLINE vi i_mul(vi a, vi b) { return (vi)((uint32_t)a * (uint32_t)b); }
KC_INLINE vi i_max(vi a, vi b) { return a > b ? a : b; }
KC_INLINE int32_t i_largest(vi a) { return a; }
KC_INLINE int32_t i_sum(vi a) { return a; }
KC_INLINE vi i_and(vi a, vi b) { return a & b; }
KC_INLINE vi i_or(vi a, vi b) { return a | b; }
KC_INLINE vi i_xor(vi a, vi b) { return a ^ b; }
KC_INLINE vi i_shift_left(vi a, int bits) { return (vi)((uint32_t)a << bits); }
KC_INLINE vi i_shift_right(vi a, int bits) { return (vi)((uint32_t)a >> bits); }

/* Replaces each byte, which is below 16, by that entry of the table. */
KC_INLINE vi i_look_up(const int8_t table[16], vi bytes) {
    vi found = 0;
    KC_UNROLL for (int at = 0; at < 32; at += 8) found |= i_shift_left((uint8_t)table[bytes >> at & 15], at);
    return found;
}

/* Adds the four products of a lane's weight bytes and its signed activation bytes. */
KC_INLINE vi i_dot_wide(vi sum, vi weights, vi activations) {
    KC_UNROLL for (int at = 0; at < 32; at += 8) sum =
        i_add(sum, (uint8_t)(weights >> at) * (int8_t)(activations >> at));
    return sum;
}

/* The same, for weights below 128. */
KC_INLINE vi i_dot(vi sum, vi weights, vi activations) { return i_dot_wide(sum, weights, activations); }

/* Adds the two products of a lane's signed 16-bit halves. */
KC_INLINE vi i_dot_halves(vi sum, vi a, vi b) {
    return i_add(i_add(sum, (int16_t)a * (int16_t)b), (a >> 16) * (b >> 16));
}
