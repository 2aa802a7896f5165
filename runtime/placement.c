/* Puts each page of the weights on the NUMA node whose threads read it.
 *
 * A product's tiles go through its weights in order, so a node gets the same share of each matrix as its threads get of
 * the tiles. The pages belong to the system's cache of the file, and are where their last user left them, so they must be
 * moved. Where that is forbidden, those that are not yet cached still land on the node that first reads them here. */
#include "internal.h"

/* Neighbouring threads on one node. */
typedef struct {
    size_t first, end;
} thread_run;

typedef struct {
    const kc_weights *weights;
    const kc_seat *seats;
    size_t threads;
    thread_run runs[KC_MAX_THREADS];
} placement;

static void place_matrix(void *context, size_t task, size_t thread) {
    (void)thread;
    const placement *self = context;
    const kc_model *model = self->weights->model;
    thread_run run = self->runs[task / model->matrix_count];
    kc_matrices stack = model->matrices[task % model->matrix_count];
    int node = self->seats[run.first].node;
    size_t page = kc_page_bytes();

    const void *pages[KC_PAGES_A_MOVE];
    size_t count = 0;
    for (size_t matrix = stack.offset; matrix < stack.offset + stack.count * stack.bytes; matrix += stack.bytes) {
        size_t end = matrix + stack.bytes * run.end / self->threads;
        for (size_t at = kc_round_up(matrix + stack.bytes * run.first / self->threads, page); at < end; at += page) {
            const uint8_t *start = self->weights->file.bytes + at;
            (void)*(const volatile uint8_t *)start; /* only a mapped page can be moved */
            pages[count++] = start;
            if (count < KC_PAGES_A_MOVE) continue;
            kc_move_pages(pages, count, node);
            count = 0;
        }
    }
    if (count) kc_move_pages(pages, count, node);
}

void kc_place_weights(kc_session *session, const kc_seat *seats, size_t threads) {
    const kc_weights *weights = session->weights;
    if (weights->pages_experts || seats->node == KC_NO_NODE || kc_has_memory_policy()) return;
    placement self = {.weights = weights, .seats = seats, .threads = threads};
    size_t runs = 0;
    for (size_t first = 0, end = 0; first < threads; first = end) {
        while (end < threads && seats[end].node == seats[first].node) end++;
        /* On a node that is nearly full, the pages would push each other out of memory. */
        if (weights->file.size / threads * (end - first) <= seats[first].node_bytes / 4 * 3)
            self.runs[runs++] = (thread_run){first, end};
    }
    kc_for_each(session, runs * weights->model->matrix_count, place_matrix, &self);
}
