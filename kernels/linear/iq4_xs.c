#define FORMAT KC_IQ4_XS
#include "linear/quantized.h"

KC_LINEAR_PROVIDERS(kc_linear_iq4_xs_gemv, kc_linear_iq4_xs_gemm, kc_linear_iq4_xs_experts)
