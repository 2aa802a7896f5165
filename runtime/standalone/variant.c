/* One instruction set's functions. names.h gives each of these names the set's suffix. */
#include "machine.h"

const kc_variant *kc_this_variant(void) {
    static const kc_variant variant = {kc_compiled_model, kc_sampler_open, kc_sampler_close, kc_sample};
    return &variant;
}
