#define FORMAT KC_Q6_K
#include "linear/quantized.h"

KC_LINEAR_PROVIDERS(kc_linear_q6_k_gemv, kc_linear_q6_k_gemm, kc_linear_q6_k_experts)
