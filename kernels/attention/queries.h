/* Which keys of a cache each query sees. */
#ifndef KC_ATTENTION_QUERIES_H
#define KC_ATTENTION_QUERIES_H

#include "layout/kv_cache.h"

/* The queries of one segment that share a KV head are numbered row by row, `group` to a row. */
typedef struct {
    const kc_segment *segment;
    kc_state cache;
    size_t kv_head, kv_heads, group, head_size;
    size_t value_size;
    float scale, score_cap; /* a cap of 0 is none */
    const float *sinks;     /* one for each query head; or NULL */
    bool is_latent;         /* the values are the keys' first elements */
    uint8_t *latent_values; /* then those of the chunk at hand, in this thread's scratch */
    const uint32_t *joined; /* for each row of the step, whether it shares a span with the next; or NULL */
    bool sees_all;          /* as in an encoder */
} query_set;

/* The first parameters of every provider for a cache. */
#define ATTENTION_OPERANDS                                                                                      \
    float *y, const float *q, kc_state cache, const uint32_t *joined, const float *sinks, kc_segments segments, \
        size_t width, size_t kv_heads, size_t head_size, float scale, float score_cap, size_t value_size

/* From those, the queries of the first KV head. Any latent values take the start of the scratch. */
#define QUERIES_OF(own_segment, scratch)                                                                       \
    (query_set){.segment = own_segment, .cache = cache, .kv_heads = kv_heads, .group = width / head_size / kv_heads, \
                .head_size = head_size, .value_size = value_size ? value_size : head_size, .scale = scale,    \
                .score_cap = score_cap, .sinks = sinks, .is_latent = value_size, .latent_values = scratch,    \
                .joined = joined}

/* Where a query, and its result, lie among the heads of all rows. */
KC_INLINE size_t query_place(query_set set, size_t query) {
    size_t row = set.segment->first_row + query / set.group;
    return (row * set.kv_heads + set.kv_head) * set.group + query % set.group;
}

/* Its place in the cache. */
KC_INLINE size_t token_of(query_set set, size_t query) { return set.segment->start + query / set.group; }

KC_INLINE bool joins_next(query_set set, size_t row) {
    return set.joined && row + 1 < set.segment->rows && set.joined[set.segment->first_row + row];
}

/* The last token that `token` sees. */
KC_INLINE size_t reach_of(query_set set, size_t token) {
    if (set.sees_all) return set.segment->start + set.segment->rows - 1;
    while (joins_next(set, token - set.segment->start)) token++;
    return token;
}

KC_INLINE size_t first_chunk_of(query_set set, size_t query) {
    return kc_first_visible(set.cache, token_of(set, query)) / KC_KV_CHUNK;
}

typedef struct {
    size_t first, end;
} query_range;

/* The queries among `within` whose view starts by the key `early` and reaches the key `late`. */
KC_INLINE query_range queries_seeing(query_set set, size_t early, size_t late, query_range within) {
    size_t start = set.segment->start, row = kc_excess(late, start);
    while (row && joins_next(set, row - 1)) row--;
    if (set.sees_all && row < set.segment->rows) row = 0;
    size_t first = kc_max(within.first, row * set.group);
    size_t end =
        set.cache.window ? kc_min(within.end, kc_excess(early + set.cache.window, start) * set.group) : within.end;
    return (query_range){first, kc_max(first, end)};
}

KC_INLINE query_range queries_reaching(query_set set, size_t chunk, query_range within) {
    return queries_seeing(set, (chunk + 1) * KC_KV_CHUNK - 1, chunk * KC_KV_CHUNK, within);
}

/* The keys that a query sees in one chunk, at the places that they would have in a plain sequence. */
typedef struct {
    size_t hidden, visible; /* from the one up to the other */
    size_t end;             /* where they end in the cache */
    size_t first_drafted;   /* with a `path`, those from here on lie further on in the cache, at its rows */
    uint32_t path;
} view;

/* For `count` queries from number `first` on, which all reach the chunk. */
KC_INLINE void find_views(view *views, query_set set, size_t first, size_t count, size_t chunk) {
    const kc_segment *segment = set.segment;
    size_t first_key = chunk * KC_KV_CHUNK, sure = kc_sure_rows(segment);
    bool has_tree = kc_branches(segment) && segment->start + sure < first_key + KC_KV_CHUNK;
    for (size_t i = 0, row = first / set.group, head = first % set.group, reach = 0; i < count; i++) {
        size_t token = kc_token_of(segment, row);
        if (reach <= segment->start + row) reach = reach_of(set, segment->start + row);
        size_t end = kc_min(KC_KV_CHUNK, reach + 1 - first_key);
        views[i] = (view){.hidden = kc_excess(kc_first_visible(set.cache, token), first_key), .visible = end, .end = end};
        if (has_tree && token != segment->start + row) {
            views[i].visible = token + 1 - first_key;
            views[i].first_drafted = segment->start + sure - first_key;
            views[i].path = segment->paths[row - sure];
        }
        if (++head == set.group) head = 0, row++;
    }
}

/* Moves a number for each key from its place in the cache to its place in the view. */
KC_INLINE void to_view(float *numbers, view view) {
    for (size_t at = view.first_drafted; view.path; at++)
        numbers[at] = numbers[view.first_drafted + kc_pop_row(&view.path)];
}

/* And back, with zeros for the keys on other branches. */
KC_INLINE void to_cache(float *numbers, view view) {
    if (!view.path) return;
    for (size_t at = kc_round_up(view.end, 16), from = view.visible; at-- > view.first_drafted;) {
        bool is_seen = at < view.end && view.path >> (at - view.first_drafted) & 1;
        numbers[at] = is_seen ? numbers[--from] : 0;
    }
}

#endif
