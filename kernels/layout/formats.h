/* The weight formats, under the names that generated code passes to kernels. */
#ifndef KC_FORMATS_H
#define KC_FORMATS_H

#include <stdbool.h>
#include <stdint.h>

typedef enum { KC_F32, KC_F16, KC_BF16 } kc_float_type;

typedef enum { KC_STEP_F16, KC_STEP_POWER_OF_TWO, KC_STEP_E4M3 } kc_step_type;
typedef enum { KC_IN_PLANES, KC_TERNARY, KC_ON_GRID } kc_coding;

/* A weight is step * scale * level - floor * minimum. Scales and minimums belong to runs. crates/quant/src/scheme.rs
 * says more. */
typedef struct {
    int block;         /* of the activations that meet it: 32 or 256 */
    int step_len, run; /* how many weights share a step and a floor; and a scale and a minimum */
    kc_step_type step;
    int halvings;
    int code_bits, zero_point;
    int largest;                      /* of a level plus the zero point; 255 where that takes all 8 bits */
    int scale_bits, scale_zero_point; /* 0 bits: scale and minimum are 1 */
    bool has_odd_scales, has_minimum, has_codebook;
    const int8_t *codebook; /* for each of 16 codes, its level plus the zero point */
    kc_coding coding;
    const uint32_t *grid; /* each entry as a lane of a plane of 4 bits */
    int entry_len, index_bits;
    bool has_signs;
} kc_format;

/* KC_Q4_0 and the rest, generated from crates/quant/src/format.rs. */
#include "layout/format_table.h"

#endif
