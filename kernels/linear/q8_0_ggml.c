#define FORMAT KC_Q8_0
#include "linear/ggml.h"

KC_GGML_SMALL_BLOCKS(kc_linear_q8_0_ggml)
