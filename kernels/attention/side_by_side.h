/* Attention of one row to several pieces of its cache at once, for CPUs that read distant runs fastest. */
#ifndef KC_ATTENTION_SIDE_BY_SIDE_H
#define KC_ATTENTION_SIDE_BY_SIDE_H

#include "attention/chunk.h"
#include "linear/side_by_side.h"

typedef struct {
    size_t first, end;
} chunk_range;

/* The chunks that a segment of one row sees whole, if its pieces can be read side by side; else none. */
KC_INLINE chunk_range whole_chunks(query_set set) {
    size_t token = set.segment->start, first = kc_ceil_div(kc_first_visible(set.cache, token), KC_KV_CHUNK);
    bool suits = set.segment->rows == 1 && !set.is_latent && kc_suits_streams(set.group, key_lines(set.head_size));
    suits &= CACHE != KC_KV_Q8 || set.group == 1; /* else the arithmetic outlasts what the CPU fetches alone */
    return (chunk_range){first, suits ? kc_max(first, (token + 1) / KC_KV_CHUNK) : first};
}

KC_INLINE void multiply_side_by_side(kc_element element, const kc_product *products) {
    KC_UNROLL for (size_t rows = 1; rows <= QUERIES; rows++)
        if (rows == products->rows) kc_multiply_side_by_side(element, rows, products);
}

static void keys_side_by_side(const kc_product *products) { multiply_side_by_side(KEYS, products); }

static void values_side_by_side(const kc_product *products) {
    if (VALUES == KEYS) keys_side_by_side(products);
    else multiply_side_by_side(VALUES, products);
}

/* One KV head of one chunk, with the queries of one row. */
typedef struct {
    kc_kv_head head;
    const query *queries;
    partial *results;
} piece;

static void attend_side_by_side(const piece pieces[KC_STREAMS], query_set set) {
    _Alignas(64) float scores[KC_STREAMS][QUERIES][KC_KV_CHUNK];
    kc_product products[KC_STREAMS];
    size_t head_size = set.head_size;
    for (size_t i = 0; i < KC_STREAMS; i++)
        products[i] = times_keys(scores[i][0], pieces[i].queries, pieces[i].head, set.group, KC_KV_CHUNK, head_size);
    keys_side_by_side(products);
    for (size_t i = 0; i < KC_STREAMS; i++) {
        weigh_whole(scores[i], pieces[i].queries, set, pieces[i].head, set.group, pieces[i].results);
        products[i] = times_values(pieces[i].results, scores[i][0], pieces[i].head, set.group, KC_KV_CHUNK, head_size);
    }
    values_side_by_side(products);
}

#endif
