#define TYPE KC_F32
#include "linear/float.h"

KC_LINEAR_PROVIDERS(kc_linear_f32_gemv, kc_linear_f32_gemm, kc_linear_f32_experts)
