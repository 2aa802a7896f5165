#define FORMAT KC_Q6_K
#include "linear/ggml.h"
#include "linear/quantized.h"

KC_GGML_LARGE_BLOCKS(kc_linear_q6_k_ggml)
