#define TYPE KC_BF16
#include "linear/float.h"

KC_LINEAR_PROVIDERS(kc_linear_bf16_gemv, kc_linear_bf16_gemm, kc_linear_bf16_experts)
