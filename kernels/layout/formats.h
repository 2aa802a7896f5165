/* The weight formats, under the names that generated code passes to kernels. */
#ifndef KC_FORMATS_H
#define KC_FORMATS_H

#include <stdbool.h>

typedef enum { KC_F32, KC_F16, KC_BF16 } kc_float_type;

/* A weight is step * scale * level - floor * minimum. Steps and floors belong to blocks, the rest to runs. */
typedef struct {
    int block, run;
    int code_bits, zero_code;
    int scale_bits, zero_scale; /* 0 bits: scale and minimum are 1 */
    bool has_minimum, has_codebook;
} kc_format;

#define KC_Q4_0   ((kc_format){.block = 32, .run = 32, .code_bits = 4, .zero_code = 8})
#define KC_Q4_1   ((kc_format){.block = 32, .run = 32, .code_bits = 4, .has_minimum = true})
#define KC_Q5_0   ((kc_format){.block = 32, .run = 32, .code_bits = 5, .zero_code = 16})
#define KC_Q5_1   ((kc_format){.block = 32, .run = 32, .code_bits = 5, .has_minimum = true})
#define KC_Q8_0   ((kc_format){.block = 32, .run = 32, .code_bits = 8, .zero_code = 128})
#define KC_IQ4_NL ((kc_format){.block = 32, .run = 32, .code_bits = 4, .has_codebook = true})
#define KC_Q2_K   ((kc_format){.block = 256, .run = 16, .code_bits = 2, .scale_bits = 4, .has_minimum = true})
#define KC_Q3_K \
    ((kc_format){.block = 256, .run = 16, .code_bits = 3, .zero_code = 4, .scale_bits = 6, .zero_scale = 32})
#define KC_Q4_K   ((kc_format){.block = 256, .run = 32, .code_bits = 4, .scale_bits = 6, .has_minimum = true})
#define KC_Q5_K   ((kc_format){.block = 256, .run = 32, .code_bits = 5, .scale_bits = 6, .has_minimum = true})
#define KC_Q6_K \
    ((kc_format){.block = 256, .run = 16, .code_bits = 6, .zero_code = 32, .scale_bits = 8, .zero_scale = 128})
#define KC_IQ4_XS \
    ((kc_format){.block = 256, .run = 32, .code_bits = 4, .scale_bits = 6, .zero_scale = 32, .has_codebook = true})

#endif
