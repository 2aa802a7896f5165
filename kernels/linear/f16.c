#define TYPE KC_F16
#include "linear/float.h"

KC_LINEAR_PROVIDERS(kc_linear_f16_gemv, kc_linear_f16_gemm, kc_linear_f16_experts)
