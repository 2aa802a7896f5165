/* The state of one token stream. */
#include <stdlib.h>
#include <string.h>

#include "internal.h"

/* Huge pages read faster, but each layer's cache leaves one partly empty. Past this much, that is a small share. */
enum { HUGE_PAGES_FROM = 64 << 20 };

static size_t state_bytes(const kc_sequence *sequence) {
    return sequence->model->fixed_state_bytes + sequence->reserved * sequence->model->state_bytes_per_token;
}

kc_status kc_sequence_open(const kc_model *model, size_t capacity, kc_sequence **out) {
    if (!capacity || capacity > model->max_length) return KC_BAD_ARGUMENT;
    kc_sequence *sequence = malloc(sizeof *sequence);
    if (!sequence) return KC_OUT_OF_MEMORY;
    *sequence = (kc_sequence){.model = model, .capacity = capacity};
    sequence->reserved = kc_round_up(capacity, model->capacity_unit);
    sequence->state = kc_reserve(state_bytes(sequence));
    sequence->saved = kc_reserve(model->fixed_state_bytes);
    if (!sequence->state || !sequence->saved) {
        kc_sequence_close(sequence);
        return KC_OUT_OF_MEMORY;
    }
    *out = sequence;
    return KC_OK;
}

void kc_sequence_close(kc_sequence *sequence) {
    if (!sequence) return;
    kc_release(sequence->state, state_bytes(sequence));
    kc_release(sequence->saved, sequence->model->fixed_state_bytes);
    free(sequence);
}

size_t kc_sequence_length(const kc_sequence *sequence) { return sequence->length; }

/* Whether state that was written up to `longest` still holds all that the tokens after `length` need. */
static bool reaches(const kc_model *model, size_t longest, size_t length) {
    return longest <= model->intact_length || longest - length <= model->rewind_reach;
}

void kc_sequence_mark(kc_sequence *sequence) {
    sequence->mark = sequence->length;
    sequence->saved_longest = 0;
}

/* The copy is put off until a step is about to write over what the mark needs. */
void kc_sequence_extend(kc_sequence *sequence, size_t rows) {
    size_t longest = kc_max(sequence->longest, sequence->length + rows);
    if (sequence->mark && !sequence->saved_longest && !reaches(sequence->model, longest, sequence->mark)) {
        memcpy(sequence->saved, sequence->state, sequence->model->fixed_state_bytes);
        sequence->saved_longest = sequence->longest;
    }
    size_t per_token = sequence->model->state_bytes_per_token;
    if (sequence->longest * per_token < HUGE_PAGES_FROM && longest * per_token >= HUGE_PAGES_FROM)
        kc_prefer_huge_pages(sequence->state, state_bytes(sequence));
    sequence->longest = longest;
    sequence->length += rows;
}

size_t kc_sequence_rewind(kc_sequence *sequence, size_t length) {
    length = kc_min(length, sequence->length);
    if (!reaches(sequence->model, sequence->longest, length)) {
        length = kc_min(length, sequence->mark);
        if (sequence->saved_longest && reaches(sequence->model, sequence->saved_longest, length)) {
            memcpy(sequence->state, sequence->saved, sequence->model->fixed_state_bytes);
            sequence->longest = sequence->saved_longest;
        } else {
            length = 0;
        }
    }
    if (length < sequence->mark) sequence->mark = sequence->saved_longest = 0;
    if (!length) sequence->longest = 0;
    return sequence->length = length;
}

const void *kc_sequence_state(const kc_sequence *sequence, size_t *bytes) {
    *bytes = state_bytes(sequence);
    return sequence->state;
}

kc_status kc_sequence_restore(kc_sequence *sequence, const void *state, size_t bytes, size_t length) {
    if (bytes != state_bytes(sequence) || length > sequence->capacity) return KC_BAD_ARGUMENT;
    memmove(sequence->state, state, bytes);
    /* How far the state was written is unknown, so it is taken to reach nothing but its own length. */
    sequence->length = length;
    sequence->longest = length ? length + sequence->model->rewind_reach : 0;
    sequence->mark = sequence->saved_longest = 0;
    return KC_OK;
}
