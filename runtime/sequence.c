/* The state of one token stream. */
#include <stdlib.h>
#include <string.h>

#include "internal.h"

static size_t state_bytes(const kc_sequence *sequence) {
    return sequence->reserved * sequence->model->state_bytes_per_token;
}

kc_status kc_sequence_open(const kc_model *model, size_t capacity, kc_sequence **out) {
    if (!capacity || capacity > model->max_length) return KC_BAD_ARGUMENT;
    kc_sequence *sequence = malloc(sizeof *sequence);
    if (!sequence) return KC_OUT_OF_MEMORY;
    *sequence = (kc_sequence){.model = model, .capacity = capacity};
    sequence->reserved = kc_round_up(capacity, model->capacity_unit);
    if (!(sequence->state = kc_reserve(state_bytes(sequence)))) {
        free(sequence);
        return KC_OUT_OF_MEMORY;
    }
    *out = sequence;
    return KC_OK;
}

void kc_sequence_close(kc_sequence *sequence) {
    if (sequence) kc_release(sequence->state, state_bytes(sequence));
    free(sequence);
}

size_t kc_sequence_length(const kc_sequence *sequence) { return sequence->length; }

kc_status kc_sequence_truncate(kc_sequence *sequence, size_t length) {
    if (length > sequence->length) return KC_BAD_ARGUMENT;
    sequence->length = length;
    return KC_OK;
}

const void *kc_sequence_state(const kc_sequence *sequence, size_t *bytes) {
    *bytes = state_bytes(sequence);
    return sequence->state;
}

kc_status kc_sequence_restore(kc_sequence *sequence, const void *state, size_t bytes, size_t length) {
    if (bytes != state_bytes(sequence) || length > sequence->capacity) return KC_BAD_ARGUMENT;
    memmove(sequence->state, state, bytes);
    sequence->length = length;
    return KC_OK;
}
