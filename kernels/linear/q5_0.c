#define FORMAT KC_Q5_0
#include "linear/quantized.h"

KC_LINEAR_PROVIDERS(kc_linear_q5_0_gemv, kc_linear_q5_0_gemm, kc_linear_q5_0_experts)
