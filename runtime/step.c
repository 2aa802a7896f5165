/* One step of a language model: from the tokens of several sequences to logits. The engine, the transcriber and
 * exported programs all come through here. crates/conformance/src/step.rs defines the same for the interpreter. */
#include <string.h>

#include "internal.h"

/* The roles that are a list of indices with one for each row, at most. They come first among the roles. */
enum { INDEX_ROLES = KC_EMBEDDINGS };

/* A session's buffers for the inputs of one step. */
typedef struct {
    size_t *dims;
    kc_span *spans;
    const void **inputs;
    float *rows; /* the embeddings, then each further output of an image's encoder */
    float *hidden;
    uint32_t *indices[INDEX_ROLES];
    size_t bytes;
} buffers;

static size_t row_sets(const kc_decoder *decoder) { return kc_max(decoder->image_outputs, 1); }

static void *take(uint8_t *memory, size_t *offset, size_t bytes) {
    void *start = memory ? memory + *offset : NULL;
    *offset += kc_round_up(bytes, 128);
    return start;
}

static buffers lay_out(const kc_decoder *decoder, uint8_t *memory) {
    buffers own = {0};
    own.dims = take(memory, &own.bytes, 2 * sizeof *own.dims);
    own.spans = take(memory, &own.bytes, decoder->max_rows * sizeof *own.spans);
    size_t inputs = kc_max(decoder->forward.input_count, decoder->draft_head.input_count);
    own.inputs = take(memory, &own.bytes, inputs * sizeof *own.inputs);
    own.rows = take(memory, &own.bytes, row_sets(decoder) * decoder->max_rows * decoder->hidden * sizeof *own.rows);
    own.hidden = take(memory, &own.bytes, decoder->max_rows * decoder->hidden * sizeof *own.hidden);
    for (int role = 0; role < INDEX_ROLES; role++)
        own.indices[role] = take(memory, &own.bytes, decoder->max_rows * sizeof(uint32_t));
    return own;
}

size_t kc_step_memory_bytes(const kc_decoder *decoder) { return decoder ? lay_out(decoder, NULL).bytes : 0; }

static size_t end_of(const kc_view *view) { return view->start + view->down * view->across; }

/* On a grid, all rows of a view have one position, and the text after it goes on from its largest y or x. */
static void place_rows(const kc_decoder *decoder, const kc_feed *feed, uint32_t *const *indices, size_t first_row) {
    const kc_view *view = feed->media.views, *last = view ? view + feed->media.view_count : NULL;
    kc_draft draft = feed->span.draft;
    kc_segment segment = {.rows = feed->span.rows, .start = feed->span.start, .drafted = draft.rows, .paths = draft.paths};
    size_t saved = 0;
    for (size_t i = 0; i < feed->span.rows; i++) {
        size_t index = kc_token_of(&segment, i), row = first_row + i;
        for (; view != last && end_of(view) <= index; view++)
            if (decoder->has_grid) saved += view->down * view->across - kc_max(view->down, view->across);
        bool in_view = view != last && view->start <= index;
        size_t position = index - saved, y = 0, x = 0;
        if (in_view && decoder->has_grid) {
            position = view->start - saved;
            y = (index - view->start) / view->across;
            x = (index - view->start) % view->across;
        }
        indices[KC_POSITIONS][row] = (uint32_t)position;
        indices[KC_Y_POSITIONS][row] = (uint32_t)(position + y);
        indices[KC_X_POSITIONS][row] = (uint32_t)(position + x);
        indices[KC_JOINED][row] = in_view && index + 1 < end_of(view);
        indices[KC_TOKENS][row] = in_view ? decoder->row_token : feed->tokens[i];
    }
}

/* Puts what the encoder made of each view in the place of its tokens. */
static kc_status copy_view_rows(const kc_decoder *decoder, const kc_feed *feed, float *rows, size_t first_row) {
    size_t start = feed->span.start, end = start + feed->span.rows, hidden = decoder->hidden;
    for (size_t i = 0; i < feed->media.view_count; i++) {
        const kc_view *view = &feed->media.views[i];
        size_t from = kc_max(view->start, start), to = kc_min(end_of(view), end);
        if (from >= to) continue;
        bool is_divided = from > view->start || to < end_of(view);
        if (!view->outputs || (decoder->joins && is_divided)) return KC_BAD_ARGUMENT;
        for (size_t output = 0; output < decoder->image_outputs; output++)
            memcpy(rows + (output * decoder->max_rows + first_row + from - start) * hidden,
                   view->outputs[output] + (from - view->start) * hidden, (to - from) * hidden * sizeof *rows);
    }
    return KC_OK;
}

static kc_status run_tightest(kc_session *session, kc_plans plans, const kc_step *step) {
    for (size_t i = 0; i < plans.count; i++)
        if (kc_plan_holds(&session->weights->model->plans[plans.items[i]], step->dims))
            return kc_run(session, plans.items[i], step);
    return KC_BAD_ARGUMENT;
}

static kc_status gather_inputs(const kc_decoder *decoder, kc_pass pass, const kc_feed *feeds, size_t count,
                               const float *hidden, buffers *own) {
    size_t row_set = 0, memory = 0;
    for (size_t i = 0; i < pass.input_count; i++) {
        kc_role role = pass.inputs[i];
        if (role == KC_HIDDEN_ROWS) {
            own->inputs[i] = hidden;
        } else if (role == KC_MEMORY) {
            if (count != 1 || !feeds->media.memories) return KC_BAD_ARGUMENT;
            own->inputs[i] = feeds->media.memories[memory++];
        } else if (role == KC_EMBEDDINGS || role == KC_IMAGE_ROWS) {
            own->inputs[i] = own->rows + row_set++ * decoder->max_rows * decoder->hidden;
        } else {
            own->inputs[i] = own->indices[role];
        }
    }
    return KC_OK;
}

static kc_pass pass_of(const kc_decoder *decoder, const float *hidden) {
    return hidden ? decoder->draft_head : decoder->forward;
}

kc_status kc_step_prepare(kc_session *session, const kc_feed *feeds, size_t count, const float *hidden, kc_step *step) {
    const kc_model *model = session->weights->model;
    const kc_decoder *decoder = model->decoder;
    if (!decoder) return KC_BAD_ARGUMENT;
    buffers own = lay_out(decoder, session->step_memory);
    size_t rows = 0, wanted = 0;
    for (size_t i = 0; i < count; i++) {
        const kc_feed *feed = &feeds[i];
        bool fits = feed->span.rows && feed->span.rows <= decoder->max_rows - rows && feed->wanted <= feed->span.rows;
        if (!fits || !kc_draft_holds(model, &feed->span)) return KC_BAD_ARGUMENT;
        place_rows(decoder, feed, own.indices, rows);
        own.spans[i] = feed->span;
        if (hidden && !decoder->draft_head_appends) own.spans[i].start--;
        rows += feed->span.rows;
        for (size_t row = rows - feed->wanted; row < rows; row++) own.indices[KC_WANTED][wanted++] = (uint32_t)row;
    }

    own.dims[0] = rows;
    own.dims[1] = wanted;
    kc_step embed = {own.dims, (const void *[]){own.indices[KC_TOKENS]}, (void *[]){own.rows}, NULL, 0};
    kc_status status = gather_inputs(decoder, pass_of(decoder, hidden), feeds, count, hidden, &own);
    if (!status) status = run_tightest(session, decoder->embed, &embed);
    for (size_t set = 1; set < row_sets(decoder); set++)
        memset(own.rows + set * decoder->max_rows * decoder->hidden, 0, rows * decoder->hidden * sizeof *own.rows);
    for (size_t i = 0, row = 0; !status && i < count; row += feeds[i++].span.rows)
        status = copy_view_rows(decoder, &feeds[i], own.rows, row);

    *step = (kc_step){own.dims, own.inputs, NULL, own.spans, count};
    return status;
}

static kc_status step(kc_session *session, const kc_feed *feeds, size_t count, const float *hidden, float *logits) {
    kc_step forward;
    kc_status status = kc_step_prepare(session, feeds, count, hidden, &forward);
    if (status) return status;
    const kc_decoder *decoder = session->weights->model->decoder;
    forward.outputs = (void *[]){logits, lay_out(decoder, session->step_memory).hidden};
    return run_tightest(session, pass_of(decoder, hidden).plans, &forward);
}

kc_status kc_step_tokens(kc_session *session, const kc_feed *feeds, size_t count, float *logits) {
    return step(session, feeds, count, NULL, logits);
}

kc_status kc_step_draft_head(kc_session *session, const kc_feed *feeds, size_t count, const float *hidden, float *logits) {
    return hidden ? step(session, feeds, count, hidden, logits) : KC_BAD_ARGUMENT;
}

const float *kc_step_hidden(kc_session *session) {
    return lay_out(session->weights->model->decoder, session->step_memory).hidden;
}
