/* The public interface of a compiled model.
 *
 * Weights are shared and read-only. A session owns threads and working memory, and runs one step at a time.
 * The state of a token stream is the caller's memory, or a sequence's. Nothing is allocated once these are open. */
#ifndef KERNCAST_H
#define KERNCAST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KC_API __attribute__((visibility("default")))

typedef enum {
    KC_OK,
    KC_BAD_ARGUMENT,
    KC_OUT_OF_MEMORY,
    KC_NO_THREADS,
    KC_UNREADABLE_WEIGHTS,
    KC_FOREIGN_WEIGHTS,
    KC_INDEX_OUT_OF_RANGE,
    KC_SEQUENCE_FULL,
    KC_NOT_FINITE,
    KC_PAGER_FAILED,
    KC_LINK_FAILED
} kc_status;

typedef struct kc_model kc_model;
typedef struct kc_weights kc_weights;
typedef struct kc_session kc_session;
typedef struct kc_sequence kc_sequence;

KC_API const char *kc_status_text(kc_status status);

/* Defined by the generated code. */
KC_API const kc_model *kc_compiled_model(void);

KC_API kc_status kc_weights_open(const kc_model *model, const char *path, kc_weights **weights);
/* The same, with the adapter's weights in a file of their own. If `adapter_path` is NULL, they end the first file. */
KC_API kc_status kc_weights_open_adapted(const kc_model *model, const char *path, const char *adapter_path,
                                         kc_weights **weights);
KC_API void kc_weights_close(kc_weights *weights);

/* Makes sure that the weight file holds the expert's matrix that starts at `offset`. Any thread may call it. */
typedef bool kc_pager(void *context, size_t offset);

/* For weights that do not fit in memory, before any session opens: each step then fetches just the experts that it
 * chooses. Unless `pager` is NULL, the file may lack an expert until that has been called for it. If it fails, so does
 * the step, and the state of the step's streams is lost. */
KC_API void kc_weights_page_experts(kc_weights *weights, kc_pager *pager, void *context);

/* `threads` counts the calling thread. The weights must outlive the session. */
KC_API kc_status kc_session_open(const kc_weights *weights, size_t threads, kc_session **session);
KC_API void kc_session_close(kc_session *session);
/* What a model that was compiled for training changes from step to step, and its size. It starts as zeros. */
KC_API float *kc_session_variables(kc_session *session, size_t *bytes);

/* Sends the units of a channel's value that this rank holds, and fills in any others that it is to have. Any of the
 * session's threads may call it, and two may at once for different channels. */
typedef bool kc_link(void *context, size_t channel, void *units, size_t bytes);

/* For a model that is one rank's share. If `link` fails, so does the step, and the state of its streams is lost. */
KC_API void kc_session_link(kc_session *session, kc_link *link, void *context);

enum { KC_PAGE_TOKENS = 128 };

/* Where the state of one token stream lies. */
typedef struct {
    uint8_t *fixed; /* recurrent states and rings */
    uint8_t *pool;  /* the other caches, each with a run of `pool_pages` pages that several streams may divide */
    size_t pool_pages;
    const uint32_t *pages; /* the page of each KC_PAGE_TOKENS tokens of this stream */
    size_t page_count;
} kc_memory;

/* The last rows of a span may be a draft: a tree of tokens that might follow, each computed as if it followed its
 * ancestors alone. A cache holds them in the order of the rows, and a recurrent state is left as it was. A draft that
 * branches must lie in one page, and so must the starts of its rows' windows. */
typedef struct {
    size_t rows;
    const uint32_t *paths; /* for each, a bit for itself and for each drafted row on the way to it */
    uint32_t accepted;     /* the path through the last step's draft that the stream has gone on with */
} kc_draft;

/* The next `rows` rows of a step continue a stream that has `start` tokens. No other span may hold what they write. */
typedef struct {
    kc_memory memory;
    size_t start, rows;
    kc_draft draft;
} kc_span;

/* Dimensions, inputs and outputs come in the order that the generated code lists for the plan. */
typedef struct {
    const size_t *dims;
    const void *const *inputs;
    void *const *outputs;
    const kc_span *spans; /* none for a plan without state */
    size_t span_count;
} kc_step;

/* Runs one step of a plan, which is an entry graph compiled for one phase. An error changes nothing. */
KC_API kc_status kc_run(kc_session *session, size_t plan, const kc_step *step);

/* A view of an image, which stands for the tokens of a stream from `start` on: one for each cell of a grid. */
typedef struct {
    size_t start, down, across;
    const float *const *outputs; /* what the encoder made of it; only a step that reads the view needs them */
} kc_view;

typedef struct {
    const kc_view *views; /* all of the stream's, in order */
    size_t view_count;
    const void *const *memories; /* what a speech encoder made of the recording */
} kc_media;

typedef struct {
    kc_span span;
    const uint32_t *tokens;
    size_t wanted; /* how many of the last rows get logits */
    kc_media media;
} kc_feed;

/* One step of a language model, for several streams. Writes the logits that are wanted, row after row. */
KC_API kc_status kc_step_tokens(kc_session *session, const kc_feed *feeds, size_t count, float *logits);

/* The same step for a model's draft head, which is also given a hidden row for each token. */
KC_API kc_status kc_step_draft_head(kc_session *session, const kc_feed *feeds, size_t count, const float *hidden,
                                    float *logits);
/* Does all of either step but its last plan, and gives that plan's dimensions, inputs and spans. They last until the
 * session's next step. `hidden` is NULL unless it is the draft head's. */
KC_API kc_status kc_step_prepare(kc_session *session, const kc_feed *feeds, size_t count, const float *hidden,
                                 kc_step *step);
/* In a model with a draft head, the hidden rows that the last step's logits came from. */
KC_API const float *kc_step_hidden(kc_session *session);

/* A stream with memory of its own. It reserves address space for `capacity` tokens, committed as they arrive. */
KC_API kc_status kc_sequence_open(const kc_model *model, size_t capacity, kc_sequence **sequence);
KC_API void kc_sequence_close(kc_sequence *sequence);
KC_API size_t kc_sequence_length(const kc_sequence *sequence);
/* Forgets every token from `length` on, and gives the length that is left. A recurrent state cannot go back, nor a
 * sliding window far: such a sequence returns to its start. */
KC_API size_t kc_sequence_rewind(kc_sequence *sequence, size_t length);
/* Appends tokens in as many steps as they take, and writes the logits of the last unless `logits` is NULL. */
KC_API kc_status kc_sequence_feed(kc_session *session, kc_sequence *sequence, const uint32_t *tokens, size_t count,
                                  kc_media media, float *logits);

/* One input of an embedding model, and where its vector goes. */
typedef struct {
    const uint32_t *tokens;
    size_t count;
    size_t second_type_from; /* the tokens before this one have the type 0, and the others 1 */
    size_t pooled_from;
    float *vector;
    size_t dimensions; /* how many of the vector's first numbers to write */
    bool normalizes;   /* scales those to a length of 1 */
} kc_input;

/* Packs the inputs into as few steps as suit the caches, with no padding. A vector depends on its own input alone. */
KC_API kc_status kc_embed(kc_session *session, const kc_input *inputs, size_t count);

/* Does one of some tasks. `thread` is below the session's number of threads. */
typedef void kc_task(void *context, size_t index, size_t thread);

/* Shares out the tasks from 0 up to `count` among the session's threads, and returns when all are done. */
KC_API void kc_for_each(kc_session *session, size_t count, kc_task *task, void *context);

/* From now on, adds each provider's time to `seconds`, averaged over the threads. The array has one element per
 * provider and a last one for waiting at barriers. NULL stops the measuring. */
KC_API void kc_session_profile(kc_session *session, double *seconds);

typedef enum {
    KC_STEP_STARTS,
    KC_CALL_STARTS, /* unless it is an epilogue */
    KC_TILE_STARTS,
    KC_LOOP_ENDS,
    KC_EPILOGUE_STARTS,
    KC_EPILOGUE_ENDS,
    KC_BARRIER_PASSED
} kc_event;

/* `seconds` have passed since it last returned. `index` is that of a step's plan, or of an epilogue in the plan. */
typedef void kc_tracer(void *context, kc_event event, size_t index, double seconds);

/* In a session of one thread: from now on, kernels cut their tiles for `threads`, and `tracer` is told of each. NULL
 * stops that. */
KC_API kc_status kc_session_trace(kc_session *session, size_t threads, kc_tracer *tracer, void *context);

#define KC_FINISHED SIZE_MAX

/* Sees the arena each time that the calls between two barriers are finished, while every other thread waits; and once
 * more with the epoch KC_FINISHED, when the step's outputs are written. */
typedef void kc_observer(void *context, size_t plan, const kc_step *step, size_t epoch, const void *arena);

/* From now on, calls `observer`, on any of the session's threads. NULL stops that. */
KC_API void kc_session_observe(kc_session *session, kc_observer *observer, void *context);

/* What a session's threads can do in a second at best. */
typedef struct {
    double bytes_read; /* from the mapped weights, with no arithmetic */
    double int8_multiply_adds, fp32_multiply_adds;
} kc_limits;

KC_API void kc_measure_limits(kc_session *session, kc_limits *limits);

typedef struct {
    uint64_t seed;
    float temperature; /* 0 picks the likeliest token */
    uint32_t top_k;    /* 0 keeps all */
    float top_p;
    float min_p;
    float repetition_penalty;
} kc_sampling;

typedef struct kc_sampler kc_sampler;

/* It never draws the `suppressed` tokens, which are in ascending order. */
KC_API kc_status kc_sampler_open(size_t vocabulary, const uint32_t *suppressed, size_t suppressed_count,
                                 kc_sampler **sampler);
KC_API void kc_sampler_close(kc_sampler *sampler);
/* Picks the token that follows `history`. The result depends on the arguments alone, never on earlier calls. */
KC_API kc_status kc_sample(kc_sampler *sampler, const kc_sampling *sampling, const float *logits,
                           const uint32_t *history, size_t history_length, uint32_t *token);
/* A draw picks the token with the largest probability over this number, which is exponentially distributed. */
KC_API float kc_sampling_noise(uint64_t seed, size_t position, uint32_t token);

#endif
