/* What the files behind the public functions share. */
#ifndef KC_HANDLE_H
#define KC_HANDLE_H

#include "about.h"
#include "internal.h"
#include "machine.h"
#include "tokenizer.h"

struct kcm_handle {
    const kc_variant *variant;
    kc_weights *weights;
    kc_session *session;
    kc_sequence *sequence;
    kc_sampler *sampler;
    kc_transcriber *transcriber;
    const uint8_t *tokenizer;
    kc_buffer tokens;
    size_t next_position;
    uint32_t positions[3][KC_MAX_STEP], joined[KC_MAX_STEP], row_tokens[KC_MAX_STEP];
    float embeddings[KC_MAX_STEP * KC_HIDDEN], zeros[KC_MAX_STEP * KC_HIDDEN], logits[KC_VOCABULARY];
};

/* What the encoder has made of one view: each output has a row for each cell of a grid. */
typedef struct {
    const float *outputs[KC_VIEW_OUTPUTS];
    size_t down, across;
} kc_seen;

kcm_status kc_from_runtime(kc_status status);

/* Appends `count` tokens; or if there is a `view`, that. The logits are of the last row. */
kcm_status kc_feed(kcm_handle *self, const uint32_t *tokens, size_t count, const kc_seen *view, bool wants_logits);

/* Answers the handle's tokens, of which the sequence has read all but some of the last text. */
kcm_status kc_answer(kcm_handle *self, const kcm_request *request, kcm_writer *write, void *context);

#endif
