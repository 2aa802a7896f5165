/* The steps of an embedding model, for the engine and exported programs alike. crates/conformance/src/texts.rs lays out
 * the same inputs for the interpreter. */
#include <math.h>

#include "internal.h"

/* Two blocks of a product's rows. More would push a small model's activations out of the caches. */
enum { STEP_ROWS = 528 };

enum { TOKENS, POSITIONS, TOKEN_TYPES, FIRSTS, LASTS, INPUTS };
enum { ROWS, TEXTS };

static const size_t *limits_of(const kc_model *model) { return model->plans[model->embedder->plan].dim_limits; }

/* A run of indices for each input, and then the vectors. */
size_t kc_embed_memory_bytes(const kc_model *model) {
    const size_t *limits = limits_of(model);
    return INPUTS * limits[ROWS] * sizeof(uint32_t) + limits[TEXTS] * model->embedder->width * sizeof(float);
}

static void place(uint32_t *const indices[INPUTS], const kc_input *input, size_t dims[2]) {
    indices[FIRSTS][dims[TEXTS]] = (uint32_t)(dims[ROWS] + kc_min(input->pooled_from, input->count - 1));
    for (size_t at = 0; at < input->count; at++, dims[ROWS]++) {
        indices[TOKENS][dims[ROWS]] = input->tokens[at];
        indices[POSITIONS][dims[ROWS]] = (uint32_t)at;
        indices[TOKEN_TYPES][dims[ROWS]] = at >= input->second_type_from;
    }
    indices[LASTS][dims[TEXTS]++] = (uint32_t)dims[ROWS] - 1;
}

static kc_status deliver(const kc_input *input, const float *vector) {
    double squares = 0;
    for (size_t at = 0; at < input->dimensions; at++) squares += (double)vector[at] * vector[at];
    if (!isfinite(squares)) return KC_NOT_FINITE;
    double length = input->normalizes && squares > 0 ? sqrt(squares) : 1;
    for (size_t at = 0; at < input->dimensions; at++) input->vector[at] = (float)(vector[at] / length);
    return KC_OK;
}

kc_status kc_embed(kc_session *session, const kc_input *inputs, size_t count) {
    const kc_model *model = session->weights->model;
    if (!model->embedder) return KC_BAD_ARGUMENT;
    size_t width = model->embedder->width;
    for (size_t i = 0; i < count; i++) {
        if (!inputs[i].count || inputs[i].dimensions > width) return KC_BAD_ARGUMENT;
        if (inputs[i].count > model->max_length) return KC_SEQUENCE_FULL;
    }
    const size_t *limits = limits_of(model);
    uint32_t *indices[INPUTS];
    for (size_t i = 0; i < INPUTS; i++) indices[i] = (uint32_t *)session->step_memory + i * limits[ROWS];
    float *vectors = (float *)(indices[LASTS] + limits[ROWS]);
    const void *given[INPUTS] = {indices[TOKENS], indices[POSITIONS], indices[TOKEN_TYPES], indices[FIRSTS], indices[LASTS]};

    kc_status status = KC_OK;
    for (const kc_input *end = inputs + count; !status && inputs < end;) {
        size_t dims[2] = {0}, most_rows = kc_min(limits[ROWS], STEP_ROWS);
        const kc_input *next = inputs;
        do place(indices, next++, dims);
        while (next < end && dims[ROWS] + next->count <= most_rows && dims[TEXTS] < limits[TEXTS]);
        status = kc_run(session, model->embedder->plan, &(kc_step){dims, given, (void *[]){vectors}, NULL, 0});
        for (const float *vector = vectors; !status && inputs < next; vector += width) status = deliver(inputs++, vector);
    }
    return status;
}
