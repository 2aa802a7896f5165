/* The cosine and sine of each position times each frequency, once a step for all layers. */
#include "elementwise/tiles.h"

/* In double precision, with no fused operation, so that reducing a large angle loses nothing that FP32 would keep. */
static void cos_sin(double angle, float *cosine, float *sine) {
    const double rounder = 0x1.8p52;
    double quarters = (angle * 0x1.45f306dc9c883p-1 + rounder) - rounder;
    double r = (angle - quarters * 0x1.921fb544p0) - quarters * 0x1.0b4611a626331p-34, square = r * r;
    double c = 1, s = 1;
    KC_UNROLL for (int n = 14; n; n -= 2) {
        c = 1 - c * square * (1.0 / (n * (n - 1)));
        s = 1 - s * square * (1.0 / (n * (n + 1)));
    }
    s *= r;
    double turns = quarters * 0.25, quadrant = quarters - 4 * ((turns + rounder) - rounder); /* -2 to 2 */
    *cosine = (float)(quadrant == 0 ? c : quadrant == 1 ? -s : quadrant == -1 ? s : -c);
    *sine = (float)(quadrant == 0 ? s : quadrant == 1 ? c : quadrant == -1 ? -c : -s);
}

KC_INLINE void turn(float *y, size_t row, size_t pair, size_t pairs, float angle, float magnitude) {
    float cosine, sine;
    cos_sin(angle, &cosine, &sine);
    y[2 * row * pairs + pair] = cosine * magnitude;
    y[(2 * row + 1) * pairs + pair] = sine * magnitude;
}

void kc_rotations(float *y, const uint32_t *positions, const float *frequencies, size_t rows, size_t pairs,
                  float magnitude, kc_work *work) {
    KC_FOR_ROWS(row, work, rows, 8 * pairs)
        for (size_t i = 0; i < pairs; i++) turn(y, row, i, pairs, (float)positions[row] * frequencies[i], magnitude);
}

void kc_axial_rotations(float *turns, const uint32_t *positions, const uint32_t *y, const uint32_t *x,
                        const float *frequencies, size_t rows, size_t pairs, float magnitude, kc_work *work) {
    KC_FOR_ROWS(row, work, rows, 8 * pairs)
        for (size_t i = 0; i < pairs; i++) {
            float angle = (float)positions[row] * frequencies[i] + (float)y[row] * frequencies[pairs + i] +
                          (float)x[row] * frequencies[2 * pairs + i];
            turn(turns, row, i, pairs, angle, magnitude);
        }
}
