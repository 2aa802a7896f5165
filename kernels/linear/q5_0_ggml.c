#define FORMAT KC_Q5_0
#include "linear/ggml.h"

KC_GGML_SMALL_BLOCKS(kc_linear_q5_0_ggml)
