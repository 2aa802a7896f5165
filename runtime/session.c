/* Sessions: checks a step, then runs it on the pool. */
#include <stdlib.h>
#include <string.h>

#include "internal.h"

const char *kc_status_text(kc_status status) {
    switch (status) {
    case KC_OK: return "no error";
    case KC_BAD_ARGUMENT: return "an argument is outside what the model was compiled for";
    case KC_OUT_OF_MEMORY: return "out of memory";
    case KC_NO_THREADS: return "the system would not start that many threads";
    case KC_UNREADABLE_WEIGHTS: return "the weight file cannot be opened";
    case KC_FOREIGN_WEIGHTS: return "the weight file is cut short or belongs to another model";
    case KC_INDEX_OUT_OF_RANGE: return "a token, position or row index is out of range";
    case KC_SEQUENCE_FULL: return "the sequence is full";
    case KC_NOT_FINITE: return "the model's logits are not finite";
    case KC_PAGER_FAILED: return "an expert could not be paged in";
    case KC_LINK_FAILED: return "a value could not be passed among the ranks";
    }
    return "unknown status";
}

static size_t step_memory_bytes(const kc_model *model) {
    return model->embedder ? kc_embed_memory_bytes(model) : kc_step_memory_bytes(model->decoder);
}

static size_t counter_bytes(const kc_model *model) { return model->counter_count * sizeof(kc_counter); }

static kc_status start_threads(kc_session *session, size_t threads) {
    if (!threads || threads > KC_MAX_THREADS) return KC_BAD_ARGUMENT;
    const kc_model *model = session->weights->model;
    kc_topology *topology = kc_own_topology();
    kc_seat *seats = calloc(threads, sizeof *seats);
    kc_status status = KC_OUT_OF_MEMORY;
    if (topology && seats) {
        kc_seat_threads(topology, threads, seats);
        status = kc_pool_open(threads, seats, model->thread_scratch_bytes, model->provider_count, &session->pool);
    }
    if (!status && topology->has_nodes) kc_place_weights(session, seats, threads);
    free(seats);
    free(topology);
    return status;
}

kc_status kc_session_open(const kc_weights *weights, size_t threads, kc_session **out) {
    const kc_model *model = weights->model;
    kc_session *session = calloc(1, sizeof *session + model->max_segments * sizeof(kc_segment));
    if (!session) return KC_OUT_OF_MEMORY;
    session->weights = weights;
    session->arena = kc_reserve(model->arena_bytes);
    session->counters = kc_reserve(counter_bytes(model));
    if (session->counters) memset(session->counters, 0, counter_bytes(model));
    session->step_memory = kc_reserve(step_memory_bytes(model));
    if (model->variable_bytes) session->variables = kc_reserve(model->variable_bytes);
    kc_status status = KC_OUT_OF_MEMORY;
    if (session->arena && session->counters && session->step_memory && (session->variables || !model->variable_bytes))
        status = start_threads(session, threads);
    if (status) {
        kc_session_close(session);
        return status;
    }
    kc_prefer_huge_pages(session->arena, model->arena_bytes);
    if (session->variables) kc_prefer_huge_pages(session->variables, model->variable_bytes);
    *out = session;
    return KC_OK;
}

void kc_session_close(kc_session *session) {
    if (!session) return;
    kc_pool_close(session->pool);
    kc_release(session->arena, session->weights->model->arena_bytes);
    kc_release(session->counters, counter_bytes(session->weights->model));
    kc_release(session->step_memory, step_memory_bytes(session->weights->model));
    if (session->variables) kc_release(session->variables, session->weights->model->variable_bytes);
    free(session);
}

float *kc_session_variables(kc_session *session, size_t *bytes) {
    *bytes = session->weights->model->variable_bytes;
    return session->variables;
}

void kc_session_profile(kc_session *session, double *seconds) { session->seconds = seconds; }

kc_status kc_session_trace(kc_session *session, size_t threads, kc_tracer *tracer, void *context) {
    return kc_pool_trace(session->pool, threads, tracer, context);
}

void kc_session_observe(kc_session *session, kc_observer *observer, void *context) {
    session->observer = observer;
    session->observer_context = context;
}

bool kc_plan_holds(const kc_plan *plan, const size_t *dims) {
    for (size_t dim = 0; dim < plan->dim_count; dim++)
        if (dims[dim] > plan->dim_limits[dim]) return false;
    return true;
}

static kc_status check_inputs(const kc_plan *plan, const kc_step *step) {
    if (!kc_plan_holds(plan, step->dims)) return KC_BAD_ARGUMENT;
    for (size_t i = 0; i < plan->index_input_count; i++) {
        const kc_index_input *input = &plan->index_inputs[i];
        const uint32_t *indices = step->inputs[input->input];
        for (size_t at = 0; at < kc_extent_at(input->count, step->dims); at++)
            if (indices[at] >= kc_extent_at(input->limit, step->dims)) return KC_INDEX_OUT_OF_RANGE;
    }
    return KC_OK;
}

bool kc_draft_holds(const kc_model *model, const kc_span *span) {
    kc_draft draft = span->draft;
    bool fits = draft.rows <= kc_min(span->rows, model->max_draft) && !(draft.accepted >> model->max_draft);
    if (!fits || (size_t)__builtin_popcount(draft.accepted) > span->start) return false;
    for (size_t row = 0; row < draft.rows; row++) {
        uint32_t ancestors = draft.paths[row] ^ 1u << row;
        if (ancestors >> row || (ancestors && draft.paths[31 - __builtin_clz(ancestors)] != ancestors)) return false;
    }
    size_t end = span->start + span->rows;
    bool branches = kc_branches(&(kc_segment){.drafted = draft.rows, .paths = draft.paths});
    return !branches || (end - draft.rows) / KC_PAGE_TOKENS == (end - 1) / KC_PAGE_TOKENS;
}

static kc_status check_span(const kc_model *model, const kc_span *span) {
    if (!kc_draft_holds(model, span)) return KC_BAD_ARGUMENT;
    if (span->start > model->max_length || span->rows > model->max_length - span->start) return KC_SEQUENCE_FULL;
    size_t pages = model->state_bytes_per_token ? kc_ceil_div(span->start + span->rows, KC_PAGE_TOKENS) : 0;
    if (pages > span->memory.page_count) return KC_SEQUENCE_FULL;
    for (size_t page = 0; page < pages; page++)
        if (span->memory.pages[page] >= span->memory.pool_pages) return KC_BAD_ARGUMENT;
    return KC_OK;
}

static kc_status fill_segments(kc_session *session, const kc_plan *plan, const kc_step *step) {
    size_t rows = plan->segmented_dim == KC_NO_DIM ? 0 : step->dims[plan->segmented_dim], row = 0;
    for (size_t i = 0; i < step->span_count; i++) {
        const kc_span *span = &step->spans[i];
        if (!span->rows || span->rows > rows - row) return KC_BAD_ARGUMENT;
        kc_status status = check_span(session->weights->model, span);
        if (status) return status;
        session->segments[i] = (kc_segment){
            .first_row = row,
            .rows = span->rows,
            .start = span->start,
            .fixed = span->memory.fixed,
            .pool = span->memory.pool,
            .pool_tokens = span->memory.pool_pages * KC_PAGE_TOKENS,
            .pages = span->memory.pages,
            .drafted = span->draft.rows,
            .paths = span->draft.paths,
            .accepted = span->draft.accepted,
        };
        row += span->rows;
    }
    return row == rows ? KC_OK : KC_BAD_ARGUMENT;
}

typedef struct {
    const kc_session *session;
    size_t plan;
    const kc_step *step;
} observed_run;

static void observe(void *context, size_t epoch) {
    const observed_run *run = context;
    run->session->observer(run->session->observer_context, run->plan, run->step, epoch, run->session->arena);
}

kc_status kc_run(kc_session *session, size_t plan_index, const kc_step *step) {
    const kc_model *model = session->weights->model;
    if (plan_index >= model->plan_count) return KC_BAD_ARGUMENT;
    const kc_plan *plan = &model->plans[plan_index];
    kc_status status = check_inputs(plan, step);
    if (!status) status = fill_segments(session, plan, step);
    if (status) return status;

    kc_paging paging = {.weights = session->weights};
    kc_linking linking = {.link = session->link, .context = session->link_context};
    kc_frame frame = {
        .weights = session->weights->file.bytes,
        .adapter = session->weights->adapter,
        .arena = session->arena,
        .counters = session->counters,
        .variables = session->variables,
        .dims = step->dims,
        .inputs = step->inputs,
        .outputs = step->outputs,
        .segments = {session->segments, step->span_count},
        .paging = session->weights->pages_experts ? &paging : NULL,
        .linking = &linking,
    };
    kc_pool_note(session->pool, KC_STEP_STARTS, plan_index);
    observed_run run = {session, plan_index, step};
    kc_pool_run(session->pool, plan, &frame, (kc_hooks){session->seconds, session->observer ? observe : NULL, &run});
    if (session->observer) observe(&run, KC_FINISHED);
    if (linking.has_failed) return KC_LINK_FAILED;
    return paging.has_failed ? KC_PAGER_FAILED : KC_OK;
}

typedef struct {
    size_t count;
    kc_task *task;
    void *context;
} task_list;

static void run_tasks(kc_work *work, const kc_frame *frame) {
    const task_list *tasks = frame->inputs[0];
    KC_FOR_TILES(index, work, tasks->count) tasks->task(tasks->context, index, kc_thread_index(work));
}

void kc_for_each(kc_session *session, size_t count, kc_task *task, void *context) {
    kc_frame frame = {.inputs = (const void *[]){&(task_list){count, task, context}}};
    if (count > 1) kc_pool_run(session->pool, &(kc_plan){.run = run_tasks}, &frame, (kc_hooks){0});
    else if (count) task(context, 0, 0);
}
