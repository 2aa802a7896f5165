#include "vector/math.h"

enum { PIECE = 1 << 14 };

void kc_square_sums(float *y, const float *x, size_t count, kc_work *work) {
    KC_FOR_TILES(piece, work, kc_ceil_div(count, PIECE))
        y[piece] = kc_dot(x + piece * PIECE, x + piece * PIECE, kc_min(PIECE, count - piece * PIECE));
}

KC_INLINE vf towards(vf old, vf goal, float rate) { return kc_flushed(f_fma(f_sub(goal, old), f_splat(rate), old)); }

void kc_adamw(float *value, float *gradient, float *mean, float *square, const float *coefficients, size_t count,
              float mean_rate, float square_rate, float epsilon, bool decays, kc_work *work) {
    KC_FOR_TILES(piece, work, kc_ceil_div(count, PIECE)) {
        size_t first = piece * PIECE;
        vf clip = f_splat(coefficients[0]), kept = f_splat(decays ? coefficients[1] : 1);
        vf descent = f_splat(-coefficients[2]), correction = f_splat(coefficients[3]);
        KC_FOR_VECTORS(kc_min(PIECE, count - first)) {
            vf clipped = f_mul(KC_LOAD(gradient + first), clip);
            vf new_mean = towards(KC_LOAD(mean + first), clipped, mean_rate);
            vf new_square = towards(KC_LOAD(square + first), f_mul(clipped, clipped), square_rate);
            vf spread = f_fma(f_sqrt(f_from_bits(kc_magnitude_bits(new_square))), correction, f_splat(epsilon));
            KC_STORE(value + first, f_fma(f_div(new_mean, spread), descent, f_mul(KC_LOAD(value + first), kept)));
            KC_STORE(gradient + first, f_splat(0));
            KC_STORE(mean + first, new_mean);
            KC_STORE(square + first, new_square);
        }
    }
}
