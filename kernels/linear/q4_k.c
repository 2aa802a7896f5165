#define FORMAT KC_Q4_K
#include "linear/quantized.h"

KC_LINEAR_PROVIDERS(kc_linear_q4_k_gemv, kc_linear_q4_k_gemm, kc_linear_q4_k_experts)
