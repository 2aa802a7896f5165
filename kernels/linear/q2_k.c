#define FORMAT KC_Q2_K
#include "linear/quantized.h"

KC_LINEAR_PROVIDERS(kc_linear_q2_k_gemv, kc_linear_q2_k_gemm, kc_linear_q2_k_experts)
