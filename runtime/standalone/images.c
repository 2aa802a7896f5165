/* Puts images in a prompt. */
#include <stdlib.h>

#include "handle.h"

enum { PLACEHOLDER, ROW_PLACEHOLDER, BEFORE, BEFORE_OVERVIEW, AFTER, BEFORE_TILES };

static kc_table mark_of(const kcm_handle *self, size_t index) {
    const uint32_t *file = (const uint32_t *)self->tokenizer, *ends = kc_table_of(file, KC_MARK_ENDS).words;
    size_t start = index ? ends[index - 1] : 0;
    return (kc_table){kc_table_of(file, KC_MARKS).words + start, ends[index] - start};
}

static bool is_line_breaks(kc_text text) {
    const uint8_t *at = text.start;
    while (at < text.end && *at == '\n') at++;
    return kc_length(text) && at == text.end;
}

/* Line breaks that meet are encoded as one text, as they would be if the marks were written into the prompt. */
static void append(kcm_handle *self, kc_table tokens) {
    const uint32_t *file = (const uint32_t *)self->tokenizer;
    size_t length = self->tokens.length / sizeof(uint32_t), joined = 0;
    if (tokens.count && length) {
        kc_text last = kc_printed(file, ((const uint32_t *)self->tokens.bytes)[length - 1]);
        kc_text first = kc_printed(file, tokens.words[0]);
        if (is_line_breaks(last) && is_line_breaks(first)) {
            kc_buffer both = {0};
            kc_append(&both, last.start, kc_length(last));
            kc_append(&both, first.start, kc_length(first));
            self->tokens.length -= sizeof(uint32_t);
            self->tokens.failed |= both.failed;
            if (!both.failed) kc_encode(file, kc_text_of(&both), false, &self->tokens);
            free(both.bytes);
            joined = 1;
        }
    }
    kc_append(&self->tokens, tokens.words + joined, (tokens.count - joined) * sizeof *tokens.words);
}

static kcm_status encode(kcm_handle *self, const uint8_t *patches, const kc_view *view, void *const *outputs) {
    static const float LEVELS[3][256] = KC_LEVELS;
    const kc_vision *vision = self->variant->vision();
    size_t merge = vision->merge, area = vision->patch * vision->patch, rows = view->down * view->across;
    size_t count = rows * merge * merge, run = vision->channels_last ? 1 : area;
    float *pixels = malloc(3 * area * count * sizeof *pixels);
    uint32_t *indices = malloc(4 * count * sizeof *indices);
    kc_status status = KC_OUT_OF_MEMORY;
    if (pixels && indices) {
        for (size_t at = 0; at < 3 * area * count; at++) pixels[at] = LEVELS[at / run % 3][patches[at]];
        kc_places places = {indices, indices + count, indices + 2 * count, indices + 3 * count};
        kc_place_patches(vision, view->down, view->across, &places);
        const void *inputs[] = {pixels, places.y, places.x, places.squares, places.in_window};
        status = kc_run(self->session, KC_IMAGE_PLAN, &(kc_step){(size_t[]){count, rows}, inputs, outputs, NULL, 0});
    }
    free(pixels), free(indices);
    return kc_from_runtime(status);
}

static kcm_status feed_view(kcm_handle *self, const uint8_t *patches, kc_view view, float *memory) {
    size_t rows = view.down * view.across;
    void *written[KC_IMAGE_OUTPUTS];
    const float *outputs[KC_IMAGE_OUTPUTS];
    for (size_t i = 0; i < KC_IMAGE_OUTPUTS; i++) outputs[i] = written[i] = memory + i * rows * KC_HIDDEN;
    kcm_status status = encode(self, patches, &view, written);
    if (status) return status;
    kc_append(&self->views, &view, sizeof view);
    if (self->views.failed) return KCM_OUT_OF_MEMORY;
    kc_view *placed = (kc_view *)(self->views.bytes + self->views.length) - 1;
    placed->outputs = outputs;
    status = kc_append_tokens(self, (const uint32_t *)self->tokens.bytes + view.start, rows, NULL);
    placed->outputs = NULL;
    return status;
}

/* Feeds the text so far and then a view, and adds the view's placeholders to the tokens. */
static kcm_status read_view(kcm_handle *self, const uint8_t *patches, size_t down, size_t across) {
    kc_view view = {.start = self->tokens.length / sizeof(uint32_t), .down = down, .across = across};
    size_t rows = down * across, fed = self->sequence->length;
    if (view.start + rows > self->sequence->capacity) return KCM_CONTEXT_FULL;
    for (size_t row = 0; row < rows; row++) append(self, mark_of(self, ROW_PLACEHOLDER));
    float *memory = self->tokens.failed ? NULL : malloc(KC_IMAGE_OUTPUTS * rows * KC_HIDDEN * sizeof *memory);
    if (!memory) return KCM_OUT_OF_MEMORY;
    kcm_status status = kc_append_tokens(self, (const uint32_t *)self->tokens.bytes + fed, view.start - fed, NULL);
    if (!status) status = feed_view(self, patches, view, memory);
    free(memory);
    return status;
}

static kcm_status read_image(kcm_handle *self, kcm_image image) {
    const kc_vision *vision = self->variant->vision();
    kc_views views;
    if (!image.rgb || kc_plan_views(vision, image.width, image.height, &views)) return KCM_BAD_IMAGE;
    size_t bytes = 3 * views.width * views.height, unit = vision->patch * vision->merge;
    uint8_t *patches = malloc(views.views * bytes);
    if (!patches) return KCM_OUT_OF_MEMORY;
    kcm_status status = kc_from_runtime(kc_cut_views(vision, &(kc_pixels){image.rgb, image.width, image.height}, patches));
    for (size_t i = 0; !status && i < views.views; i++) {
        if (i + 1 == views.views) append(self, mark_of(self, i ? BEFORE_OVERVIEW : BEFORE));
        else
            append(self,
                   mark_of(self, BEFORE_TILES + i / views.tiles_across * vision->most_tiles + i % views.tiles_across));
        status = read_view(self, patches + i * bytes, views.height / unit, views.width / unit);
    }
    append(self, mark_of(self, AFTER));
    free(patches);
    return status;
}

kcm_status kcm_generate_with_images(kcm_handle *self, const char *prompt, size_t bytes, const kcm_image *images,
                                    size_t count, const kcm_request *request, kcm_writer *write, void *context) {
    if (!count || !bytes) return kcm_generate(self, prompt, bytes, request, write, context);
    kc_buffer written = {0};
    kc_text text = {(const uint8_t *)prompt, (const uint8_t *)prompt + bytes};
    kcm_status status = kc_tokenize((const uint32_t *)self->tokenizer, text, request->form, count, &written);
    const uint32_t *tokens = (const uint32_t *)written.bytes, placeholder = mark_of(self, PLACEHOLDER).words[0];
    size_t length = written.length / sizeof *tokens, places = 0;
    for (size_t at = 0; at < length; at++) places += tokens[at] == placeholder;
    if (!status && places != count) status = KCM_BAD_IMAGE;

    kcm_reset(self);
    self->tokens.length = 0, self->tokens.failed = false;
    for (size_t start = 0, end; !status && start < length; start = end + 1) {
        for (end = start; end < length && tokens[end] != placeholder;) end++;
        append(self, (kc_table){tokens + start, end - start});
        if (end < length) status = read_image(self, *images++);
    }
    free(written.bytes);
    if (!status && self->tokens.failed) status = KCM_OUT_OF_MEMORY;
    return status ? status : kc_answer(self, request, write, context);
}
