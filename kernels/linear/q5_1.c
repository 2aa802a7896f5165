#define FORMAT KC_Q5_1
#include "linear/quantized.h"

KC_LINEAR_PROVIDERS(kc_linear_q5_1_gemv, kc_linear_q5_1_gemm, kc_linear_q5_1_experts)
