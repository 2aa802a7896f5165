/* What the files that transcribe share. */
#ifndef KC_TRANSCRIBER_H
#define KC_TRANSCRIBER_H

#include "kernel.h"
#include "media/speech.h"

struct kc_transcriber {
    const kc_speech *speech;
    kc_session *session;
    kc_sequence *sequence;
    kc_sampler *sampler;
    size_t context;
    float *frames, *features, *logits;
    uint32_t *counting, *tokens; /* 0, 1, 2 and so on; and what the decoder has read and written */
    uint8_t *memory;
    const void **inputs; /* of the encoder */
    void **outputs;
    float *queries, *keys; /* of the aligning heads */
    const void **align_inputs;
};

/* What the decoder has made of one window. */
typedef struct {
    kc_tokens tokens; /* text and timestamps, without the end token */
    bool ended;
    float temperature, mean_logprob, no_speech;
    kc_alignment alignment;
} kc_decoded;

/* Decodes the window that `memory` holds. Sets the request's language if that is 0. */
kc_status kc_decode_window(kc_transcriber *self, kc_speech_request *request, kc_decoded *decoded);

#endif
