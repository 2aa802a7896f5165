#define FORMAT KC_Q5_K
#include "linear/quantized.h"

KC_LINEAR_PROVIDERS(kc_linear_q5_k_gemv, kc_linear_q5_k_gemm, kc_linear_q5_k_experts)
