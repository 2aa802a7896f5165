/* Compares the multiply-adds of Windows builds with this C library's, on sums that lie near ties or cancel.
 * Prints how many cases rounding twice would have got wrong, for floats and for doubles. */
#include <assert.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>

static float (*volatile const exact_float)(float, float, float) = fmaf;
static double (*volatile const exact_double)(double, double, double) = fma;

#undef __ARM_FEATURE_FMA
#include "system/fma.h"

static uint64_t state = 1;

static uint32_t below(uint32_t limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 33) % limit;
}

/* With few bits set, ties are common. */
static double sparse(int bits, int exponent) {
    double value = 1;
    for (uint32_t count = below(5); count--;) value += ldexp(below(2) ? 1 : -1, -1 - (int)below((uint32_t)bits - 1));
    return ldexp(below(2) ? value : -value, exponent);
}

static bool same(double a, double b) { return isnan(a) ? isnan(b) : !memcmp(&a, &b, sizeof a); }

int main(void) {
    const float edges[] = {0, -0.0f, 1, -1, 0x1p-149f, 0x1.fffffep127f, -0x1.fffffep127f, INFINITY, -INFINITY, NAN};
    for (int i = 0; i < 1000; i++) {
        float a = edges[i % 10], b = edges[i / 10 % 10], c = edges[i / 100];
        assert(same(fmaf(a, b, c), exact_float(a, b, c)) && same(fma(a, b, c), exact_double(a, b, c)));
    }
    size_t hard_floats = 0, hard_doubles = 0;
    for (int i = 0; i < 1000000; i++) {
        int scale = (int)below(240) - 140;
        float a = (float)sparse(24, scale / 2), b = (float)sparse(24, scale / 2);
        float c = (float)sparse(24, scale + (int)below(100) - 70);
        assert(same(fmaf(a, b, c), exact_float(a, b, c)));
        hard_floats += (float)((double)a * b + c) != exact_float(a, b, c);

        double x = sparse(53, scale), y = sparse(53, 0);
        double z = below(8) ? sparse(53, scale + (int)below(180) - 120) : -(x * y);
        assert(same(fma(x, y, z), exact_double(x, y, z)));
        hard_doubles += x * y + z != exact_double(x, y, z);
    }
    printf("[%zu, %zu]\n", hard_floats, hard_doubles);
}
