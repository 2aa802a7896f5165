/* Pages in the experts that a step chooses, where the weights do not fit in memory. */
#include "internal.h"

void kc_weights_page_experts(kc_weights *weights, kc_pager *pager, void *context) {
    weights->pages_experts = true;
    weights->pager = pager;
    weights->pager_context = context;
    /* A huge page would bring in the neighbours of each expert. */
    kc_avoid_huge_pages(weights->file.bytes, weights->file.size);
}

static bool is_first_choice(const uint32_t *chosen, size_t at) {
    size_t first = 0;
    while (chosen[first] != chosen[at]) first++;
    return first == at;
}

void kc_page_in(kc_work *work, const kc_frame *frame, const void *experts, size_t expert_bytes, const uint32_t *chosen,
                size_t count) {
    if (!frame->paging) return;
    const kc_weights *weights = frame->paging->weights;
    KC_FOR_TILES(at, work, count) {
        if (!is_first_choice(chosen, at)) continue;
        const uint8_t *expert = (const uint8_t *)experts + chosen[at] * expert_bytes;
        if (weights->pager && !weights->pager(weights->pager_context, (size_t)(expert - frame->weights)))
            frame->paging->has_failed = true;
        kc_start_reading(expert, expert_bytes); /* the disk then works on all of a step's experts at once */
    }
    kc_finish_tiles(work);
}
