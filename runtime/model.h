/* What the generated code gives to the runtime, and takes from it. */
#ifndef KC_MODEL_H
#define KC_MODEL_H

#include "kerncast.h"
#include "kernel.h"

enum { KC_NO_DIM = -1, KC_LAYOUT_ID_BYTES = 32 };

typedef struct kc_paging kc_paging;
typedef struct kc_linking kc_linking;

/* Of the operands of an epilogue's part. It is zero at every barrier. */
typedef struct {
    _Alignas(128) _Atomic size_t elements;
} kc_counter;

/* Everything that a step's calls read their arguments from. */
typedef struct {
    const uint8_t *weights, *adapter;
    uint8_t *arena;
    kc_counter *counters;
    float *variables;
    const size_t *dims;
    const void *const *inputs;
    void *const *outputs;
    kc_segments segments;
    kc_paging *paging; /* NULL unless experts are paged */
    kc_linking *linking;
} kc_frame;

/* A size: `factor`, times a run-time dimension unless `dim` is KC_NO_DIM. */
typedef struct {
    size_t factor;
    int dim;
} kc_extent;

/* A call that has epilogues, or is one; see crates/compiler/src/epilogue.rs. A model has hundreds, so it is kept small
 * and has no pointer to relocate. */
typedef struct {
    uint32_t provider;
    uint32_t width;
    uint32_t first_epilogue, epilogue_count; /* in the plan's `epilogues` */
    uint32_t rows;                           /* times the dimension `rows_dim`, as in a kc_extent */

    /* Only an epilogue has these, and `by_rows`. */
    uint32_t part, first_counter;
    uint32_t awaited; /* elements, times the dimension `awaited_dim` */

    int8_t rows_dim, awaited_dim;
    bool by_rows;
} kc_node;

/* An input of indices, which the runtime checks before any kernel reads it. */
typedef struct {
    size_t input;
    kc_extent count, limit;
} kc_index_input;

typedef struct {
    void (*run)(kc_work *work, const kc_frame *frame);
    size_t dim_count;
    const size_t *dim_limits;
    int segmented_dim; /* the dimension that spans divide, or KC_NO_DIM */
    size_t index_input_count;
    const kc_index_input *index_inputs;

    /* Only a plan with epilogues has these. A call is named by its index in `nodes`. */
    const kc_node *nodes;
    const uint32_t *epilogues;
    void (*run_epilogue)(kc_work *work, const kc_frame *frame, size_t call);
} kc_plan;

/* A section of packed weights. Its header must carry the same id. */
typedef struct {
    size_t bytes;
    uint8_t layout_id[KC_LAYOUT_ID_BYTES];
} kc_section;

/* A weight in its section: `count` matrices of `bytes` each. Only experts have several. */
typedef struct {
    size_t offset, count, bytes;
} kc_matrices;

/* What a step passes to an input of the entry `forward`; see crates/ir/src/decoder.rs. */
typedef enum {
    KC_POSITIONS,
    KC_Y_POSITIONS,
    KC_X_POSITIONS,
    KC_WANTED,
    KC_TOKENS,
    KC_JOINED,
    KC_EMBEDDINGS,
    KC_IMAGE_ROWS,
    KC_MEMORY,
    KC_HIDDEN_ROWS
} kc_role;

/* An entry's plans, from the smallest bounds to the largest. */
typedef struct {
    const size_t *items;
    size_t count;
} kc_plans;

/* An entry that turns embeddings into logits. */
typedef struct {
    kc_plans plans;
    const kc_role *inputs;
    size_t input_count;
} kc_pass;

typedef struct {
    size_t hidden, vocabulary, max_rows;
    kc_plans embed;
    kc_pass forward, draft_head; /* the latter may have no plan */
    bool draft_head_appends;     /* else its rows only read the caches, as the last token does, from the next position */
    size_t image_outputs;
    uint32_t row_token; /* what `tokens` has in the rows of an image */
    bool has_grid, joins;
} kc_decoder;

/* The entry of crates/ir/src/embedding.rs. */
typedef struct {
    size_t plan, width;
} kc_embedder;

struct kc_model {
    const kc_decoder *decoder;   /* NULL unless it is a language model */
    const kc_embedder *embedder; /* NULL unless it is an embedding model */
    size_t plan_count;
    const kc_plan *plans;
    size_t provider_count;
    size_t arena_bytes, variable_bytes, thread_scratch_bytes;
    size_t counter_count;
    size_t max_segments;
    size_t max_length, max_draft;
    size_t fixed_state_bytes; /* recurrent states and rings, which are written over */
    size_t state_bytes_per_token;
    const size_t *cache_bytes_per_token; /* its parts, one for each paged cache, and then 0 */
    size_t rewind_reach, intact_length; /* a sequence can go back this far, or anywhere until it has been this long */
    kc_section weights, adapter;        /* the latter has 0 bytes if there is no adapter */
    size_t matrix_count;
    const kc_matrices *matrices; /* those of `weights` */
};

/* Marks the start of a call, for the profile, and returns `work`. */
kc_work *kc_call(kc_work *work, size_t provider);
/* Returns once every tile of every earlier call is finished. */
void kc_barrier(kc_work *work);
/* These enclose a call that has epilogues. The second runs each part of those whose operands this thread completes. */
void kc_begin_producer(kc_work *work, size_t producer);
void kc_end_producer(kc_work *work);
/* With several rows this is a barrier, after which each row's owner runs the epilogues that are `by_rows`. */
void kc_share_rows(kc_work *work, size_t first, size_t last);
/* While it waits at the next barrier, a thread will fetch the start of its share of a matrix. */
void kc_read_ahead(kc_work *work, const void *matrix, size_t bytes);
void *kc_thread_scratch(kc_work *work);
/* Where experts are paged, returns once the `count` chosen ones of a stack can be read. */
void kc_page_in(kc_work *work, const kc_frame *frame, const void *experts, size_t expert_bytes, const uint32_t *chosen,
                size_t count);

#endif
