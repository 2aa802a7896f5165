/* Products of BF16 numbers, with the same bits from AVX-512's dot instruction and from fused multiply-adds. */
#ifndef KC_BF16_H
#define KC_BF16_H

#include "vector/math.h"

/* The instruction takes subnormals for zeros. Products of operands from 2^-56 up are multiples of the least normal
 * number, and so are their sums: then no subnormal can arise. */
KC_INLINE vf kc_bf16_flushed(vf x) {
    return f_if_less(f_from_bits(kc_magnitude_bits(x)), f_splat(0x1p-56f), f_splat(0), x);
}

/* To the nearest, ties to even. An infinity or a NaN gives NaN. */
KC_INLINE vf kc_bf16_rounded(vf x) {
    vi half = i_add(i_splat(0x7fff), i_and(i_shift_right(f_bits(x), 16), i_splat(1)));
    vf rounded = f_from_bits(i_and(i_add(f_bits(x), half), i_splat(-0x10000)));
    return kc_bf16_flushed(f_fma(x, f_splat(0), rounded));
}

/* The instruction adds the product of the upper halves first, so the earlier number goes there. */
KC_INLINE vf kc_bf16_pair(vf earlier, vf later) {
    return f_from_bits(i_or(i_and(f_bits(earlier), i_splat(-0x10000)), i_shift_right(f_bits(later), 16)));
}

/* Whether kernels multiply pairs. To try them on a CPU that has to imitate the instruction, define KC_IMITATE_BF16_DOT. */
#if defined(KC_TARGET_AVX512) && !defined(KC_IMITATE_BF16_DOT)
KC_INLINE bool kc_has_bf16_dot(void) { return __builtin_cpu_supports("avx512bf16"); }

/* In assembly, so that the rest of the target runs on CPUs without it. */
KC_INLINE vf kc_bf16_dot(vf sum, vf a, vf b) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#else
#ifdef KC_IMITATE_BF16_DOT
KC_INLINE bool kc_has_bf16_dot(void) { return true; }
#else
KC_INLINE bool kc_has_bf16_dot(void) { return false; }
#endif

KC_INLINE vf kc_bf16_dot(vf sum, vf a, vf b) {
    const vi upper = i_splat(-0x10000);
    sum = f_fma(f_from_bits(i_and(f_bits(a), upper)), f_from_bits(i_and(f_bits(b), upper)), sum);
    return f_fma(f_from_bits(i_shift_left(f_bits(a), 16)), f_from_bits(i_shift_left(f_bits(b), 16)), sum);
}
#endif

/* Rounds a row of a left operand: to floats, or with `pairs` to half as many words. An odd row ends in a zero. */
KC_INLINE void kc_bf16_row(bool pairs, float *to, const float *from, size_t count) {
    KC_FOR_VECTORS(count) {
        vf rounded = kc_bf16_rounded(KC_LOAD(from));
        if (!pairs) {
            KC_STORE(to, rounded);
        } else if (KC_LANES > 1) {
            vi signed_halves = i_add(i_xor(i_shift_right(f_bits(f_swap_lanes(rounded, 1)), 16), i_splat(0x8000)),
                                     i_splat(-0x8000));
            uint16_t halves[KC_LANES];
            i_store_halves(halves, signed_halves);
            if (count - at >= KC_LANES) memcpy((uint16_t *)to + at, halves, sizeof halves);
            else memcpy((uint16_t *)to + at, halves, kc_round_up(count - at, 2) * sizeof *halves);
        } else {
            vf earlier = at % 2 ? f_load(to + at / 2) : rounded;
            f_store(to + at / 2, kc_bf16_pair(earlier, at % 2 ? rounded : f_splat(0)));
        }
    }
}

#endif
