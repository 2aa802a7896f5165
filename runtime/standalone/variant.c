/* One instruction set's functions. names.h gives each of these names the set's suffix. */
#include "kcm_api.h"
#include "machine.h"

const kc_variant *kc_this_variant(void) {
    static const kc_variant variant = {
        .model = kc_compiled_model,
        .sampler_open = kc_sampler_open,
        .sampler_close = kc_sampler_close,
        .sample = kc_sample,
#ifdef KCM_TAKES_IMAGES
        .vision = kc_compiled_vision,
#endif
#ifdef KCM_TAKES_SPEECH
        .speech = kc_compiled_speech,
        .transcriber_open = kc_transcriber_open,
        .transcriber_close = kc_transcriber_close,
        .transcribe = kc_transcribe,
#endif
    };
    return &variant;
}
