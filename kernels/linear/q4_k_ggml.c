#define FORMAT KC_Q4_K
#include "linear/ggml.h"
#include "linear/quantized.h"

KC_GGML_LARGE_BLOCKS(kc_linear_q4_k_ggml)
