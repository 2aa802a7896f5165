/* The providers of one quantized format, FORMAT, with Arm's i8mm. */
#define KC_IN_PAIRS 1
#define KC_PROVIDER(name) KC_FOR_FORMAT(kc_i8mm_##name)
#include "linear/quantized.h"

#include "linear/providers.h"
