/* Shared by the runtime's own files. */
#ifndef KC_INTERNAL_H
#define KC_INTERNAL_H

#include "model.h"
#include "topology.h"

typedef struct kc_pool kc_pool;

/* What watches a plan run. Any of them may be NULL. */
typedef struct {
    double *seconds;
    void (*at_barrier)(void *context, size_t epoch);
    void *context;
} kc_hooks;

struct kc_session {
    const kc_weights *weights;
    kc_pool *pool;
    uint8_t *arena;
    kc_counter *counters;
    float *variables;
    uint8_t *step_memory;
    double *seconds;
    kc_observer *observer;
    void *observer_context;
    kc_link *link;
    void *link_context;
    kc_segment segments[];
};

/* All of a file, mapped. */
typedef struct {
    const uint8_t *bytes;
    size_t size;
} kc_mapping;

struct kc_weights {
    const kc_model *model;
    kc_mapping file, adapter_file; /* the latter is empty unless the adapter's section has a file of its own */
    const uint8_t *adapter;        /* that section, in either file */
    bool pages_experts;
    kc_pager *pager;
    void *pager_context;
};

struct kc_paging {
    const kc_weights *weights;
    _Atomic bool has_failed;
};

struct kc_linking {
    kc_link *link;
    void *context;
    _Atomic bool has_failed;
};

struct kc_sequence {
    const kc_model *model;
    size_t length, capacity;
    size_t longest; /* how far the state has been written */
    kc_memory memory;
    uint32_t pages[];
};

KC_INLINE size_t kc_extent_at(kc_extent size, const size_t *dims) {
    return size.dim == KC_NO_DIM ? size.factor : size.factor * dims[size.dim];
}

bool kc_plan_holds(const kc_plan *plan, const size_t *dims);
bool kc_draft_holds(const kc_model *model, const kc_span *span);
/* What kc_step_tokens and kc_embed need of a session. */
size_t kc_step_memory_bytes(const kc_decoder *decoder);
size_t kc_embed_memory_bytes(const kc_model *model);

/* Memory aligned to 128 bytes, taken when touched; NULL on failure. */
void *kc_reserve(size_t bytes);
void kc_release(void *pages, size_t bytes);

/* For a session whose threads have these seats, on a machine with several nodes. */
void kc_place_weights(kc_session *session, const kc_seat *seats, size_t threads);

/* It takes 1 to KC_MAX_THREADS threads, with a seat for each. */
kc_status kc_pool_open(size_t threads, const kc_seat *seats, size_t scratch_bytes, size_t providers, kc_pool **pool);
void kc_pool_close(kc_pool *pool);
/* Runs a plan as one parallel region. */
void kc_pool_run(kc_pool *pool, const kc_plan *plan, const kc_frame *frame, kc_hooks hooks);
kc_status kc_pool_trace(kc_pool *pool, size_t threads, kc_tracer *tracer, void *context);
void kc_pool_note(kc_pool *pool, kc_event event, size_t index);
kc_pool *kc_pool_of(const kc_work *work);
/* Marks the start of a wait, for the profile, and returns `work`. */
kc_work *kc_wait(kc_work *work);
/* A barrier that ends no epoch. */
void kc_finish_tiles(kc_work *work);
size_t kc_thread_index(const kc_work *work);
const kc_frame *kc_frame_of(const kc_work *work);

#endif
