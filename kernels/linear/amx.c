/* The providers of one quantized format, FORMAT, with Intel's AMX. */
#define KC_WITH_AMX
#define KC_PROVIDER(name) KC_FOR_FORMAT(kc_amx_##name)
#include "linear/quantized.h"

#include "linear/providers.h"
