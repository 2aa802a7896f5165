#define FORMAT KC_Q4_1
#include "linear/quantized.h"

KC_LINEAR_PROVIDERS(kc_linear_q4_1_gemv, kc_linear_q4_1_gemm, kc_linear_q4_1_experts)
