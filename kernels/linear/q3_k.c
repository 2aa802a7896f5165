#define FORMAT KC_Q3_K
#include "linear/quantized.h"

KC_LINEAR_PROVIDERS(kc_linear_q3_k_gemv, kc_linear_q3_k_gemm, kc_linear_q3_k_experts)
