/* Quantizes one chunk of one row, for the quantize kernel and for those that fuse it. */
#ifndef KC_QUANTIZE_CHUNK_H
#define KC_QUANTIZE_CHUNK_H

#include "layout/activations.h"
#include "vector/math.h"

/* The step of a block of `count` values, from their largest magnitude. */
typedef float kc_step_rule(int count, float largest);

static inline float kc_plain_step(int count, float largest) { return (void)count, largest / 127; }

/* Writes the codes of `count` values and the sum of each `run` of them. Returns the step. */
KC_INLINE float quantize_block(kc_step_rule *step, const float *x, int count, int run, int8_t *codes, int32_t *sums) {
    vi magnitudes = i_splat(0);
    KC_UNROLL for (int at = 0; at < count; at += KC_LANES) magnitudes =
        i_max(magnitudes, kc_magnitude_bits(f_load(x + at)));
    int32_t bits = i_largest(magnitudes);
    float largest = f_first(f_from_bits(i_splat(bits)));
    if (bits >= KC_INFINITY_BITS || largest < 0x1p-100f) {
        memset(codes, 0, (size_t)count);
        memset(sums, 0, (size_t)(count / run) * sizeof *sums);
        return bits >= KC_INFINITY_BITS ? __builtin_nanf("") : 0;
    }
    vf inverse = f_splat(127 / largest);
    for (int first = 0; first < count; first += run) {
        vi sum = i_splat(0);
        KC_UNROLL for (int at = 0; at < run; at += KC_LANES) {
            vi rounded = f_round(f_mul(f_load(x + first + at), inverse));
            i_store_bytes(codes + first + at, rounded);
            sum = i_add(sum, rounded);
        }
        sums[first / run] = i_sum(sum);
    }
    return step(count, largest);
}

/* `record` is chunk * rows + row. */
KC_INLINE void kc_quantize_chunk(kc_step_rule *step, kc_activation_type type, void *y, size_t record, const float *x,
                                 size_t count) {
    int32_t sums[16];
    if (type == KC_Q8X32) {
        kc_q8x32 *out = (kc_q8x32 *)y + record;
        for (size_t block = 0; block < count / 32; block++) {
            out->steps[block] = quantize_block(step, x + 32 * block, 32, 32, out->codes + 32 * block, sums);
            out->negated_sums[block] = -sums[0];
        }
        return;
    }
    kc_q8x256 *out = (kc_q8x256 *)y + record;
    out->step = quantize_block(step, x, KC_CHUNK, 16, out->codes, sums);
    for (int i = 0; i < 16; i++) out->sums_of_16[i] = (int16_t)sums[i];
    for (int i = 0; i < 8; i++) {
        out->sums_of_32[i] = (int16_t)(sums[2 * i] + sums[2 * i + 1]);
        out->centring[i] = (int16_t)(-KC_CENTRE * out->sums_of_32[i]);
    }
}

#endif
