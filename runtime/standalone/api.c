/* The public functions, on top of the runtime and the tokenizer. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "handle.h"
#include "stops.h"

const char *kcm_status_text(kcm_status status) {
    switch (status) {
    case KCM_OK: return "no error";
    case KCM_BAD_ARGUMENT: return "an argument is out of range";
    case KCM_OUT_OF_MEMORY: return "out of memory";
    case KCM_NO_THREADS: return "cannot start the threads";
    case KCM_UNREADABLE_FILE: return "cannot read weights.bin or tokenizer.bin";
    case KCM_WRONG_FILE: return "weights.bin or tokenizer.bin is damaged, or belongs to another model";
    case KCM_NO_TARGET: return "this build or this CPU lacks the instruction set";
    case KCM_NOT_UTF8: return "the text is not UTF-8";
    case KCM_EMPTY_PROMPT: return "the prompt is empty";
    case KCM_CONTEXT_FULL: return "the tokens do not fit in the context";
    case KCM_NO_CHAT: return "this model takes only raw prompts";
    case KCM_TEMPLATE_DEPENDS:
        return "the chat template reacts to a word in this prompt; write the chat as a raw prompt";
    case KCM_NOT_FINITE: return "the logits or the samples are not finite";
    case KCM_BAD_IMAGE: return "an image has a size that the model cannot take, or no placeholder in a raw prompt";
    case KCM_UNKNOWN_LANGUAGE: return "the model does not know that language, or cannot translate";
    case KCM_ONE_TURN_ONLY: return "this chat template takes only one turn; write a longer chat as a raw prompt";
    }
    return "unknown status";
}

kcm_status kc_from_runtime(kc_status status) {
    switch (status) {
    case KC_OK: return KCM_OK;
    case KC_OUT_OF_MEMORY: return KCM_OUT_OF_MEMORY;
    case KC_NO_THREADS: return KCM_NO_THREADS;
    case KC_UNREADABLE_WEIGHTS: return KCM_UNREADABLE_FILE;
    case KC_FOREIGN_WEIGHTS: return KCM_WRONG_FILE;
    case KC_SEQUENCE_FULL: return KCM_CONTEXT_FULL;
    case KC_NOT_FINITE: return KCM_NOT_FINITE;
    default: return KCM_BAD_ARGUMENT;
    }
}

static kc_status open_files(kcm_handle *self, const char *folder) {
    size_t room = strlen(folder) + sizeof "/tokenizer.bin";
    char *path = malloc(room);
    if (!path) return KC_OUT_OF_MEMORY;
    snprintf(path, room, "%s/weights.bin", folder);
    kc_status status = kc_weights_open(self->variant->model(), path, &self->weights);
    snprintf(path, room, "%s/tokenizer.bin", folder);
    if (!status) status = kc_map_file(path, KC_TOKENIZER_BYTES, &self->tokenizer);
    free(path);
    if (status) return status;
    if (kc_checksum(self->tokenizer, KC_TOKENIZER_BYTES) != KC_TOKENIZER_CHECKSUM) return KC_FOREIGN_WEIGHTS;
    kc_mapping weights = self->weights->file;
    /* The checksum would read all of them from the disk at every start. */
    if (weights.size > kc_physical_bytes()) {
        kc_weights_page_experts(self->weights, NULL, NULL);
        return KC_OK;
    }
    return kc_checksum(weights.bytes, weights.size) == KC_WEIGHTS_CHECKSUM ? KC_OK : KC_FOREIGN_WEIGHTS;
}

kcm_status kcm_open(const char *folder, const kcm_options *given, kcm_handle **handle) {
    kcm_options options = given ? *given : (kcm_options){0};
    const kc_variant *variant = kc_pick_variant(options.target);
    if (!variant) return KCM_NO_TARGET;
    kcm_handle *self = calloc(1, sizeof *self);
    if (!self) return KCM_OUT_OF_MEMORY;
    self->variant = variant;
    size_t context = options.context ? options.context : KC_CONTEXT;
    kc_status status = kc_sequence_open(variant->model(), context, &self->sequence);
    if (!status) status = open_files(self, folder);
    size_t threads = options.threads ? options.threads : kc_usable_cores();
    if (!status) status = kc_session_open(self->weights, threads, &self->session);
    if (!status) status = variant->sampler_open(KC_VOCABULARY, KC_SUPPRESSED, KC_SUPPRESSED_COUNT, &self->sampler);
    if (!status && variant->speech)
        status = variant->transcriber_open(variant->model(), variant->speech(), &self->transcriber);
    if (status) kcm_close(self);
    else *handle = self;
    return kc_from_runtime(status);
}

void kcm_close(kcm_handle *self) {
    if (!self) return;
    if (self->transcriber) self->variant->transcriber_close(self->transcriber);
    self->variant->sampler_close(self->sampler);
    kc_session_close(self->session);
    kc_sequence_close(self->sequence);
    kc_weights_close(self->weights);
    kc_unmap_file(self->tokenizer, KC_TOKENIZER_BYTES);
    free(self->tokens.bytes);
    free(self->views.bytes);
    free(self);
}

size_t kcm_vocabulary(const kcm_handle *self) { return (void)self, KC_VOCABULARY; }
size_t kcm_context(const kcm_handle *self) { return self->sequence->capacity; }

void kcm_reset(kcm_handle *self) {
    kc_sequence_rewind(self->sequence, 0);
    self->known = 0;
    self->views.length = 0;
    self->views.failed = false;
}

kcm_request kcm_defaults(void) { return (kcm_request){.form = KCM_CHAT, .max_tokens = SIZE_MAX, KC_SAMPLING}; }

kcm_status kcm_tokenize(kcm_handle *self, const char *text, size_t bytes, kcm_form form, const uint32_t **tokens,
                        size_t *count) {
    self->known = 0;
    kcm_status status = kc_tokenize((const uint32_t *)self->tokenizer, kc_text_at(text, bytes), form, 0, &self->tokens);
    if (!status) *tokens = (const uint32_t *)self->tokens.bytes, *count = self->tokens.length / sizeof **tokens;
    return status;
}

kcm_status kc_append_tokens(kcm_handle *self, const uint32_t *tokens, size_t count, float *logits) {
    kc_media media = {.views = (const kc_view *)self->views.bytes, .view_count = self->views.length / sizeof(kc_view)};
    kc_status status = kc_sequence_feed(self->session, self->sequence, tokens, count, media, logits);
    for (size_t i = 0; !status && logits && i < KC_VOCABULARY; i++)
        if (!__builtin_isfinite(logits[i])) status = KC_NOT_FINITE;
    return kc_from_runtime(status);
}

kcm_status kcm_feed(kcm_handle *self, const uint32_t *tokens, size_t count, const float **logits) {
    if (!count) return KCM_EMPTY_PROMPT;
    if (count > self->sequence->capacity - self->sequence->length) return KCM_CONTEXT_FULL;
    for (size_t i = 0; i < count; i++)
        if (tokens[i] >= KC_VOCABULARY) return KCM_BAD_ARGUMENT;
    *logits = self->logits;
    return kc_append_tokens(self, tokens, count, self->logits);
}

static bool ends(const uint32_t *file, uint32_t token) {
    return kc_row(kc_table_of(file, KC_END_TOKENS), 1, 1, token, 0);
}

/* Draws the handle's tokens from `count` up to `end`, unless the answer ends before. */
static kcm_status decode(kcm_handle *self, const kcm_request *request, size_t count, size_t end, kc_printer *printer) {
    uint32_t *history = (uint32_t *)self->tokens.bytes;
    kc_sampling sampling = {request->seed,  request->temperature, request->top_k,
                            request->top_p, request->min_p,       request->repetition_penalty};
    kcm_status status = KCM_OK;
    for (size_t fed = self->sequence->length; count < end; fed = count++) {
        const float *logits;
        if ((status = kcm_feed(self, history + fed, count - fed, &logits))) return status;
        self->known = self->views.length ? 0 : count;
        status = kc_from_runtime(self->variant->sample(self->sampler, &sampling, logits, history, count, &history[count]));
        if (status || ends(printer->file, history[count])) break;
        if (!kc_print(printer, history[count])) return KCM_OK;
    }
    kc_finish_printing(printer);
    return status;
}

kcm_status kc_answer(kcm_handle *self, const kcm_request *request, kcm_writer *write, void *context) {
    size_t count = self->tokens.length / sizeof(uint32_t), capacity = self->sequence->capacity;
    if (count > capacity) return KCM_CONTEXT_FULL;
    size_t end = count + kc_min(request->max_tokens, capacity + 1 - count);
    if (!kc_extend(&self->tokens, (end - count) * sizeof(uint32_t))) return KCM_OUT_OF_MEMORY;

    kc_stops stops;
    kcm_status status = kc_open_stops(&stops, request, write, context);
    if (status) return status;
    kc_table before = {(const uint32_t *)self->tokens.bytes, request->form == KCM_CHAT ? 0 : count};
    kc_printer printer = kc_start_printing((const uint32_t *)self->tokenizer, before, kc_write_until_stop, &stops);
    status = decode(self, request, count, end, &printer);
    kc_close_stops(&stops);
    return status;
}

kcm_status kcm_chat(kcm_handle *self, const kcm_message *messages, size_t count, const kcm_request *request,
                    kcm_writer *write, void *context) {
    if (request->form != KCM_CHAT || !count) return KCM_BAD_ARGUMENT;
    if (!messages[count - 1].bytes) return KCM_EMPTY_PROMPT;
    kc_buffer tokens = {0};
    kcm_status status = kc_tokenize_chat((const uint32_t *)self->tokenizer, messages, count, 0, &tokens);
    if (!status && !tokens.length) status = KCM_EMPTY_PROMPT;
    if (status) {
        free(tokens.bytes);
        return status;
    }
    const uint32_t *old = (const uint32_t *)self->tokens.bytes, *new = (const uint32_t *)tokens.bytes;
    /* The last token is computed in any case, for its logits. */
    size_t shared = 0, most = kc_min(self->known, tokens.length / sizeof *new - 1);
    while (shared < most && old[shared] == new[shared]) shared++;
    self->known = kc_sequence_rewind(self->sequence, shared);
    if (!self->known) kcm_reset(self);
    free(self->tokens.bytes);
    self->tokens = tokens;
    return kc_answer(self, request, write, context);
}

kcm_status kcm_generate(kcm_handle *self, const char *prompt, size_t bytes, const kcm_request *request,
                        kcm_writer *write, void *context) {
    const uint32_t *tokens;
    size_t count;
    kcm_status status = bytes ? kcm_tokenize(self, prompt, bytes, request->form, &tokens, &count) : KCM_EMPTY_PROMPT;
    kcm_reset(self);
    return status ? status : kc_answer(self, request, write, context);
}
