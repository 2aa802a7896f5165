#define FORMAT KC_Q4_0
#include "linear/quantized.h"

KC_LINEAR_PROVIDERS(kc_linear_q4_0_gemv, kc_linear_q4_0_gemm, kc_linear_q4_0_experts)
