/* Texts to the inputs of an embedding model, as crates/text/src/frame.rs makes them. */
#include <stdlib.h>
#include <string.h>

#include "handle.h"

typedef struct {
    const char *prompt_name, *lead, *middle;
    kc_table before, between, after;
    bool has_types;
    size_t prompt_tokens;
} frame;

static const frame FRAMES[] = {KC_FRAMES};

bool kcm_is_reranker(const kcm_handle *self) { return (void)self, KC_SCORES_PAIRS; }
size_t kcm_dimensions(const kcm_handle *self) { return (void)self, KC_DIMENSIONS; }

static const frame *frame_named(const char *name) {
    for (size_t i = 1; name && i < sizeof FRAMES / sizeof *FRAMES; i++)
        if (!strcmp(FRAMES[i].prompt_name, name)) return &FRAMES[i];
    return name ? NULL : FRAMES;
}

static void append_string(kc_buffer *to, const char *text) { kc_append(to, text, strlen(text)); }

static void append_tokens(kc_buffer *to, const void *tokens, size_t count) {
    if (count) kc_append(to, tokens, count * sizeof(uint32_t));
}

/* The tokens of the two texts, the first with what the frame joins to it. */
static kcm_status encode(const uint32_t *file, const frame *frame, const kcm_message texts[2], kc_buffer parts[2]) {
    kc_buffer joined = {0};
    append_string(&joined, frame->lead);
    if (texts[0].bytes) kc_append(&joined, texts[0].text, texts[0].bytes);
    if (frame->middle) append_string(&joined, frame->middle);
    if (frame->middle && texts[1].bytes) kc_append(&joined, texts[1].text, texts[1].bytes);
    kc_text second = kc_text_at(texts[1].text, frame->middle ? 0 : texts[1].bytes);
    kcm_status status = joined.failed ? KCM_OUT_OF_MEMORY : kc_check_text(kc_text_of(&joined));
    if (!status) status = kc_check_text(second);
    if (!status) kc_encode(file, kc_text_of(&joined), !frame->middle, &parts[0]);
    if (!status) kc_encode(file, second, true, &parts[1]);
    free(joined.bytes);
    return parts[0].failed || parts[1].failed ? KCM_OUT_OF_MEMORY : status;
}

/* Appends to the handle's tokens, and says in `input` how many they are. */
static kcm_status add_input(kcm_handle *self, const frame *frame, const kcm_message texts[2], bool truncates,
                            kc_input *input) {
    kc_buffer parts[2] = {{0}, {0}};
    kcm_status status = encode((const uint32_t *)self->tokenizer, frame, texts, parts);
    size_t counts[2] = {parts[0].length / sizeof(uint32_t), parts[1].length / sizeof(uint32_t)};
    size_t fixed = frame->before.count + frame->between.count + frame->after.count;
    size_t room = kc_excess(kcm_context(self), fixed), longer = counts[0] <= counts[1];
    if (!status && fixed + counts[0] + counts[1] > kcm_context(self)) {
        if (!truncates || !room) status = KCM_CONTEXT_FULL;
        counts[!longer] = kc_min(counts[!longer], room / 2);
        counts[longer] = kc_min(counts[longer], room - counts[!longer]);
    }
    append_tokens(&self->tokens, frame->before.words, frame->before.count);
    append_tokens(&self->tokens, parts[0].bytes, counts[0]);
    append_tokens(&self->tokens, frame->between.words, frame->between.count);
    append_tokens(&self->tokens, parts[1].bytes, counts[1]);
    append_tokens(&self->tokens, frame->after.words, frame->after.count);
    free(parts[0].bytes), free(parts[1].bytes);
    input->count = fixed + counts[0] + counts[1];
    input->second_type_from = input->count - (frame->has_types ? counts[1] + frame->after.count : 0);
    input->pooled_from = frame->prompt_tokens;
    return status ? status : self->tokens.failed ? KCM_OUT_OF_MEMORY : input->count ? KCM_OK : KCM_EMPTY_PROMPT;
}

/* With a `query`, each input is a pair. */
static kcm_status embed(kcm_handle *self, const kcm_message *query, const kcm_message *texts, size_t count,
                        const kcm_embedding *given, float *vectors) {
    kcm_embedding wanted = given ? *given : (kcm_embedding){0};
    const frame *frame = frame_named(wanted.prompt_name);
    if (!frame || (query != NULL) != KC_SCORES_PAIRS || wanted.dimensions > KC_DIMENSIONS) return KCM_BAD_ARGUMENT;
    size_t dimensions = wanted.dimensions ? wanted.dimensions : KC_DIMENSIONS;
    kc_input *inputs = calloc(count + 1, sizeof *inputs);
    kcm_status status = inputs ? KCM_OK : KCM_OUT_OF_MEMORY;
    self->tokens.length = 0;
    self->tokens.failed = false;
    for (size_t i = 0; !status && i < count; i++) {
        kcm_message both[2] = {query ? *query : texts[i], query ? texts[i] : (kcm_message){"", 0}};
        status = add_input(self, frame, both, wanted.truncates, &inputs[i]);
    }
    for (size_t i = 0, first = 0; !status && i < count; first += inputs[i++].count) {
        inputs[i].tokens = (const uint32_t *)self->tokens.bytes + first;
        inputs[i].vector = vectors + i * dimensions;
        inputs[i].dimensions = dimensions;
        inputs[i].normalizes = !query && (KC_NORMALIZES || wanted.normalizes);
    }
    if (!status) status = kc_from_runtime(kc_embed(self->session, inputs, count));
    free(inputs);
    return status;
}

kcm_status kcm_embed(kcm_handle *self, const kcm_message *texts, size_t count, const kcm_embedding *wanted,
                     float *vectors) {
    return embed(self, NULL, texts, count, wanted, vectors);
}

kcm_status kcm_rerank(kcm_handle *self, kcm_message query, const kcm_message *documents, size_t count,
                      const kcm_embedding *wanted, float *scores) {
    return embed(self, &query, documents, count, wanted, scores);
}
