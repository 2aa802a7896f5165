#define FORMAT KC_IQ4_NL
#include "linear/quantized.h"

KC_LINEAR_PROVIDERS(kc_linear_iq4_nl_gemv, kc_linear_iq4_nl_gemm, kc_linear_iq4_nl_experts)
