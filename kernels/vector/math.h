/* The functions and row sums that contracts share. Their definitions are in the reference crate. */
#ifndef KC_MATH_H
#define KC_MATH_H

#include "vector/vector.h"

enum { KC_INFINITY_BITS = 0x7f800000 };

/* As integers these order like magnitudes, with infinity and NaN above all others on every target. */
KC_INLINE vi kc_magnitude_bits(vf x) { return i_and(f_bits(x), i_splat(0x7fffffff)); }

/* e^x for x <= 0. Zero below -60, so that products with the result stay clear of slow subnormals. */
KC_INLINE vf kc_exp(vf x) {
    const vf cutoff = f_splat(-60.0f), rounder = f_splat(0x1.8p23f);
    vf shifted = f_fma(x, f_splat(0x1.715476p0f), rounder), n = f_sub(shifted, rounder);
    vf r = f_fma(n, f_splat(-0x1.7f7d1cp-20f), f_fma(n, f_splat(-0x1.62e4p-1f), x));
    vf series = f_fma(r, f_splat(1.0f / 720), f_splat(1.0f / 120));
    series = f_fma(r, series, f_splat(1.0f / 24));
    series = f_fma(r, series, f_splat(1.0f / 6));
    series = f_fma(r, series, f_splat(0.5f));
    series = f_fma(r, series, f_splat(1.0f));
    series = f_fma(r, series, f_splat(1.0f));
    vf power = f_from_bits(i_add(i_shift_left(f_bits(shifted), 23), f_bits(f_splat(1.0f))));
    return f_if_less(x, cutoff, f_splat(0), f_mul(series, power));
}

KC_INLINE vf kc_silu(vf x) {
    vf decay = kc_exp(f_from_bits(i_or(f_bits(x), f_bits(f_splat(-0.0f)))));
    return f_div(f_if_less(x, f_splat(0), f_mul(x, decay), x), f_add(f_splat(1), decay));
}

/* A sum along a row puts element i in virtual lane i % KC_SUM_LANES, whatever the vector width. */
enum { KC_SUM_LANES = 16, KC_SUM_VECTORS = KC_SUM_LANES / KC_LANES };

typedef struct {
    vf part[KC_SUM_VECTORS];
} kc_row_sum;

KC_INLINE kc_row_sum kc_row_sum_start(void) {
    kc_row_sum sum;
    KC_UNROLL for (int i = 0; i < KC_SUM_VECTORS; i++) sum.part[i] = f_splat(0);
    return sum;
}

KC_INLINE float kc_row_sum_finish(kc_row_sum sum) {
    KC_UNROLL for (int half = KC_SUM_VECTORS / 2; half; half /= 2)
        KC_UNROLL for (int i = 0; i < half; i++) sum.part[i] = f_add(sum.part[i], sum.part[i + half]);
    return f_tree_sum(sum.part[0]);
}

#endif
