/* Groups the pairs of a row and a slot by the expert that they chose. */
#ifndef KC_EXPERT_BATCHES_H
#define KC_EXPERT_BATCHES_H

#include <string.h>

#include "kernel.h"

/* Reading an expert's weights takes about as long as multiplying them with so many rows. */
enum { EXPERT_ROWS = 96, READING_ROWS = 12 };

/* Up to EXPERT_ROWS pairs that chose one expert. */
typedef struct {
    uint32_t expert, first, count;
    uint32_t cost_before; /* of all earlier batches, in rows */
} batch;

/* The last of `batches` is empty, and only gives the cost of all. */
typedef struct {
    batch *batches;
    uint32_t *pairs;
    size_t count;
} batch_list;

KC_INLINE size_t most_batches(size_t pairs, size_t experts) { return kc_min(pairs, experts + pairs / EXPERT_ROWS); }

KC_INLINE void add_batch(batch_list *list, size_t expert, size_t count) {
    batch *own = &list->batches[list->count++];
    own->expert = (uint32_t)expert;
    own->count = (uint32_t)count;
    own[1] = (batch){.first = own->first + own->count, .cost_before = own->cost_before + own->count + READING_ROWS};
}

/* The maps' scratch size counts on `room` taking 16 bytes, and 20 for each pair and 4 for each expert. */
static __attribute__((unused)) batch_list sort_pairs(void *room, const uint32_t *chosen, size_t rows, size_t slots,
                                                     size_t experts) {
    size_t pairs = rows * slots;
    batch_list list = {.batches = room, .pairs = (uint32_t *)((batch *)room + pairs + 1)};
    list.batches[0] = (batch){0};
    if (rows == 1) { /* its experts differ, as a rule */
        for (size_t slot = 0; slot < slots; slot++) {
            list.pairs[slot] = (uint32_t)slot;
            add_batch(&list, chosen[slot], 1);
        }
        return list;
    }
    uint32_t *places = memset(list.pairs + pairs, 0, experts * sizeof *places);
    for (size_t pair = 0; pair < pairs; pair++) places[chosen[pair]]++;
    for (size_t expert = 0; expert < experts; expert++) {
        size_t left = places[expert];
        places[expert] = list.batches[list.count].first;
        for (; left; left -= kc_min(left, EXPERT_ROWS)) add_batch(&list, expert, kc_min(left, EXPERT_ROWS));
    }
    for (size_t pair = 0; pair < pairs; pair++) list.pairs[places[chosen[pair]]++] = (uint32_t)pair;
    return list;
}

#endif
