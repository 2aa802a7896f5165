#define FORMAT KC_Q8_0
#include "linear/quantized.h"

KC_LINEAR_PROVIDERS(kc_linear_q8_0_gemv, kc_linear_q8_0_gemm, kc_linear_q8_0_experts)
