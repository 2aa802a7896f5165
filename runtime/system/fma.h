/* Fused multiply-adds for MinGW, whose own round twice. */
#ifndef KC_FMA_H
#define KC_FMA_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define fmaf __builtin_fmaf
#define fma __builtin_fma
#else
#define fmaf kc_fmaf
#define fma kc_fma

/* What the rounded `sum` of a and b lacks, by Knuth's two-sum. */
static inline double kc_sum_error(double a, double b, double sum) {
    double b_part = sum - a;
    return (a - (sum - b_part)) + (b - b_part);
}

/* Of the two neighbours of an inexact sum, the one whose last bit is set. A later rounding then sees no false tie. */
static inline double kc_sum_rounded_to_odd(double a, double b) {
    double sum = a + b;
    double error = kc_sum_error(a, b, sum);
    if (!(error < 0 || error > 0)) return sum;
    uint64_t bits;
    memcpy(&bits, &sum, sizeof bits);
    bits = (bits - ((error < 0) != (sum < 0))) | 1;
    memcpy(&sum, &bits, sizeof sum);
    return sum;
}

static inline float kc_fmaf(float a, float b, float c) { return (float)kc_sum_rounded_to_odd((double)a * b, c); }

/* The first 26 bits, by Veltkamp's split. */
static inline double kc_upper_half(double a) {
    double scaled = a * (0x1p27 + 1);
    return scaled - (scaled - a);
}

/* By Boldo and Melquiond's method. It is exact unless a part overflows or underflows, which the kernels' do not. */
static inline double kc_fma(double a, double b, double c) {
    double product = a * b;
    double sum = product + c;
    if (product == 0 || !__builtin_isfinite(sum)) return sum;
    double a_high = kc_upper_half(a), a_low = a - a_high;
    double b_high = kc_upper_half(b), b_low = b - b_high;
    double product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low;
    return sum + kc_sum_rounded_to_odd(kc_sum_error(product, c, sum), product_error);
}
#endif

#endif
