/* The state of one token stream, in memory of its own. */
#include <stdlib.h>

#include "internal.h"

/* Huge pages read faster, but each layer's cache leaves one partly empty. Past this much, that is a small share. */
enum { HUGE_PAGES_FROM = 64 << 20 };

static size_t pool_bytes(const kc_sequence *sequence) {
    return sequence->memory.pool_pages * KC_PAGE_TOKENS * sequence->model->state_bytes_per_token;
}

kc_status kc_sequence_open(const kc_model *model, size_t capacity, kc_sequence **out) {
    if (!capacity || capacity > model->max_length) return KC_BAD_ARGUMENT;
    size_t pages = kc_ceil_div(capacity, KC_PAGE_TOKENS);
    kc_sequence *sequence = malloc(sizeof *sequence + pages * sizeof *sequence->pages);
    if (!sequence) return KC_OUT_OF_MEMORY;
    *sequence = (kc_sequence){.model = model, .capacity = capacity};
    for (size_t page = 0; page < pages; page++) sequence->pages[page] = (uint32_t)page;
    sequence->memory = (kc_memory){.pool_pages = pages, .pages = sequence->pages, .page_count = pages};
    sequence->memory.fixed = kc_reserve(model->fixed_state_bytes);
    sequence->memory.pool = kc_map_addresses(pool_bytes(sequence));
    if (!sequence->memory.fixed || !sequence->memory.pool) {
        kc_sequence_close(sequence);
        return KC_OUT_OF_MEMORY;
    }
    *out = sequence;
    return KC_OK;
}

void kc_sequence_close(kc_sequence *sequence) {
    if (!sequence) return;
    kc_release(sequence->memory.fixed, sequence->model->fixed_state_bytes);
    kc_unmap_addresses(sequence->memory.pool, pool_bytes(sequence));
    free(sequence);
}

size_t kc_sequence_length(const kc_sequence *sequence) { return sequence->length; }

size_t kc_sequence_rewind(kc_sequence *sequence, size_t length) {
    const kc_model *model = sequence->model;
    length = kc_min(length, sequence->length);
    bool reaches = sequence->longest <= model->intact_length || sequence->longest - length <= model->rewind_reach;
    sequence->length = reaches ? length : 0;
    if (!sequence->length) sequence->longest = 0;
    return sequence->length;
}

/* Each cache is a run of all the pool's pages, which fills from its start. */
static bool commit_pages(kc_sequence *sequence, size_t length) {
    size_t first = kc_round_up(sequence->longest, KC_PAGE_TOKENS);
    size_t more = kc_excess(kc_round_up(length, KC_PAGE_TOKENS), first);
    uint8_t *cache = sequence->memory.pool;
    for (const size_t *per_token = sequence->model->cache_bytes_per_token; more && *per_token; per_token++) {
        if (!kc_commit(cache + first * *per_token, more * *per_token)) return false;
        cache += sequence->memory.pool_pages * KC_PAGE_TOKENS * *per_token;
    }
    return true;
}

static bool grow(kc_sequence *sequence, size_t length) {
    if (!commit_pages(sequence, length)) return false;
    size_t per_token = sequence->model->state_bytes_per_token;
    if (sequence->longest * per_token < HUGE_PAGES_FROM && length * per_token >= HUGE_PAGES_FROM)
        kc_prefer_huge_pages(sequence->memory.pool, pool_bytes(sequence));
    sequence->longest = kc_max(sequence->longest, length);
    return true;
}

kc_status kc_sequence_feed(kc_session *session, kc_sequence *sequence, const uint32_t *tokens, size_t count,
                           kc_media media, float *logits) {
    const kc_decoder *decoder = sequence->model->decoder;
    if (!decoder || sequence->model != session->weights->model) return KC_BAD_ARGUMENT;
    if (count > sequence->capacity - sequence->length) return KC_SEQUENCE_FULL;
    if (!grow(sequence, sequence->length + count)) return KC_OUT_OF_MEMORY;
    while (count) {
        size_t rows = kc_min(count, decoder->max_rows);
        kc_feed feed = {
            .span = {.memory = sequence->memory, .start = sequence->length, .rows = rows},
            .tokens = tokens,
            .wanted = logits && rows == count,
            .media = media,
        };
        kc_status status = kc_step_tokens(session, &feed, 1, logits);
        if (status) return status;
        sequence->length += rows;
        tokens += rows;
        count -= rows;
    }
    return KC_OK;
}
