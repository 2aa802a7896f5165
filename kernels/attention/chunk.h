/* A few queries against one chunk of a cache, whose type the including file names as CACHE. */
#ifndef KC_ATTENTION_CHUNK_H
#define KC_ATTENTION_CHUNK_H

#include "attention/integer.h"
#include "attention/latent.h"

#define KEYS kc_key_element(CACHE)
#define VALUES kc_value_element(CACHE)

static void gather_queries(query *to, const float *q, query_set set, size_t first, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const float *from = q + query_place(set, first + i) * set.head_size;
        query *own = query_at(to, i, set.head_size);
        if (kc_holds_floats(CACHE)) memcpy(own->words, from, set.head_size * sizeof *q);
        else quantize_query(CACHE, own, from, set.head_size, set.scale, set.score_cap);
    }
}

KC_INLINE kc_kv_head head_of(query_set set, size_t chunk) {
    if (!set.is_latent) return kc_kv_head_at(CACHE, set.segment, set.cache, chunk, set.kv_head, set.kv_heads, set.head_size);
    kc_kv_head head = kc_latent_head_at(CACHE, set.segment, set.cache, chunk, set.kv_head, set.kv_heads, set.head_size);
    head.values = set.latent_values;
    return head;
}

KC_INLINE size_t tokens_in(query_set set, size_t chunk) {
    return kc_min(KC_KV_CHUNK, set.segment->start + set.segment->rows - chunk * KC_KV_CHUNK);
}

KC_INLINE void *after_latent_values(void *scratch, size_t value_size) {
    return (uint8_t *)scratch + KC_KV_CHUNK * value_size * kc_code_bytes(CACHE);
}

/* Call it before any query attends to the chunk. */
static void find_latent_values(query_set set, size_t chunk) {
    const uint8_t *keys = head_of(set, chunk).keys;
    keys_as_values(CACHE, set.latent_values, keys, tokens_in(set, chunk), set.head_size, set.value_size);
}

KC_INLINE size_t key_lines(size_t head_size) {
    return kc_holds_floats(CACHE) ? head_size : kc_padded_head(head_size) / kc_codes_per_word(CACHE);
}

KC_INLINE size_t value_lines(size_t tokens) {
    return kc_holds_floats(CACHE) ? tokens : kc_ceil_div(tokens, kc_codes_per_word(CACHE));
}

static void fetch_runs(const void *start, size_t runs, size_t stride, size_t bytes) {
    for (size_t run = 0; run < runs; run++)
        for (size_t at = 0; at < bytes; at += KC_CACHE_LINE) kc_prefetch_near(start, run * stride + at);
}

/* Fetches only the lines that hold a chunk's first `tokens`. */
KC_INLINE void fetch_used(kc_kv_head head, size_t tokens, size_t head_size) {
    size_t padded = kc_padded_head(head_size), bytes = kc_code_bytes(CACHE);
    if (kc_holds_floats(CACHE)) {
        fetch_runs(head.keys, head_size, KC_KV_CHUNK * bytes, tokens * bytes);
        fetch_runs(head.values, 1, 0, tokens * padded * bytes);
        return;
    }
    fetch_runs(head.keys, 1, 0, kc_round_up(tokens, KC_PANEL) * padded * bytes);
    fetch_runs(head.key_scales, 2, KC_KV_CHUNK * sizeof(float), tokens * sizeof(float));
    fetch_runs(head.values, padded / KC_PANEL, KC_KV_CHUNK * KC_PANEL * bytes, value_lines(tokens) * KC_LINE);
}

/* For a chunk that few queries read. Gives whether the stream is to fetch it: that would fetch its empty part too. */
KC_INLINE bool start_fetching(query_set set, size_t chunk, kc_stream *stream) {
    if (set.is_latent) return false; /* finding its values has read it */
    size_t used = tokens_in(set, chunk);
    bool is_mostly_used = used > KC_KV_CHUNK * 3 / 4;
    if (is_mostly_used) kc_stream_seek(stream, head_of(set, chunk).keys);
    else fetch_used(head_of(set, chunk), used, set.head_size);
    return is_mostly_used;
}

KC_INLINE kc_product times_keys(float *scores, const query *queries, kc_kv_head head, size_t count, size_t end,
                                size_t head_size) {
    kc_product product = scoring(scores, queries->words, head.keys, count, end, key_lines(head_size));
    product.a_stride = query_bytes(head_size) / sizeof(float);
    if (!kc_holds_floats(CACHE)) product.b_stride = KC_PANEL, product.b_panel = KC_PANEL * product.depth;
    return product;
}

KC_INLINE kc_product times_values(partial *results, const float *weights, kc_kv_head head, size_t count, size_t end,
                                  size_t value_size) {
    kc_product product = weighting(results, weights, head.values, count, 0, value_lines(end), value_size);
    if (!kc_holds_floats(CACHE)) product.b_stride = KC_PANEL, product.b_panel = KC_PANEL * value_lines(KC_KV_CHUNK);
    return product;
}

static void multiply_keys(kc_product product, kc_stream *stream) {
    product.stream = stream;
    kc_multiply(KEYS, KC_FETCH_B, &product);
}

static void multiply_values(kc_product product, kc_stream *stream) {
    product.stream = stream;
    if (VALUES == KEYS) multiply_keys(product, stream);
    else kc_multiply(VALUES, KC_FETCH_B, &product);
}

KC_INLINE void weigh_floats(float *scores, size_t hidden, size_t count, query_set set, partial *result) {
    if (set.score_cap != 0) squash(scores, count, set.scale / set.score_cap);
    weigh(scores, hidden, count, set.score_cap != 0 ? set.score_cap : set.scale, result);
}

/* Turns dot products into weights, for queries that see all of the chunk. */
static void weigh_whole(float scores[][KC_KV_CHUNK], const query *queries, query_set set, kc_kv_head head, size_t count,
                        partial *results) {
    size_t head_size = set.head_size, value_size = set.value_size;
    for (size_t i = 0; kc_holds_floats(CACHE) && i < count; i++)
        weigh_floats(scores[i], 0, KC_KV_CHUNK, set, partial_at(results, i, value_size));
    for (size_t i = 0; !kc_holds_floats(CACHE) && i < count; i += QUERIES)
        weigh_and_quantize(CACHE, true, scores + i, query_at(queries, i, head_size), head, NULL,
                           kc_min(QUERIES, count - i), KC_KV_CHUNK, partial_at(results, i, value_size), head_size,
                           value_size);
}

/* In a cache of floats. */
KC_INLINE const uint8_t *value_of(const uint8_t *values, size_t token, size_t value_size) {
    return values + token * kc_padded_head(value_size) * kc_code_bytes(CACHE);
}

/* A float value that a query may not see is never multiplied: each pass has the queries that see all of its values. */
KC_INLINE void add_in_passes(partial *results, float weights[][KC_KV_CHUNK], const uint8_t *values, const view *views,
                             size_t count, size_t value_size, kc_stream *stream) {
    for (size_t at = views[0].hidden, from = 0, to = 0; at < views[count - 1].visible;) {
        while (views[from].visible <= at) from++;
        while (to < count && views[to].hidden <= at) to++;
        size_t end = to < count ? kc_min(views[from].visible, views[to].hidden) : views[from].visible;
        partial *first = partial_at(results, from, value_size);
        const uint8_t *seen = value_of(values, at, value_size);
        multiply_values(weighting(first, weights[from], seen, to - from, at, end, value_size), stream);
        at = end;
    }
}

/* The same for one query in a tree. */
KC_INLINE void add_along_path(partial *result, const float *weights, const uint8_t *values, view view, size_t value_size,
                              kc_stream *stream) {
    size_t in_place = view.path ? view.first_drafted : view.visible;
    const uint8_t *seen = value_of(values, view.hidden, value_size);
    if (view.hidden < in_place)
        multiply_values(weighting(result, weights, seen, 1, view.hidden, in_place, value_size), stream);
    for (size_t at = in_place; view.path; at++) {
        const uint8_t *moved = value_of(values, view.first_drafted + kc_pop_row(&view.path), value_size);
        if (at >= view.hidden) multiply_values(weighting(result, weights, moved, 1, at, at + 1, value_size), stream);
    }
}

KC_INLINE void attend_floats(partial *results, float scores[][KC_KV_CHUNK], query_set set, const uint8_t *values,
                             const view *views, size_t count, kc_stream *stream) {
    size_t value_size = set.value_size;
    bool is_ragged = false;
    for (size_t i = 0; i < count; i++) {
        partial *result = partial_at(results, i, value_size);
        to_view(scores[i], views[i]);
        weigh_floats(scores[i], views[i].hidden, views[i].visible, set, result);
        if (views[i].hidden) memset(result->weighted, 0, kc_padded_head(value_size) * sizeof(float));
        is_ragged |= views[i].path || (i && views[i].hidden < views[i - 1].hidden);
    }
    if (!is_ragged) add_in_passes(results, scores, values, views, count, value_size, stream);
    for (size_t i = 0; is_ragged && i < count; i++)
        add_along_path(partial_at(results, i, value_size), scores[i], values, views[i], value_size, stream);
}

/* Attends up to QUERIES gathered queries, from number `first` on, to a chunk that they all reach. */
static void attend_chunk(partial *results, const query *queries, query_set set, size_t first, size_t count, size_t chunk,
                         kc_stream *stream) {
    view views[QUERIES] = {0};
    find_views(views, set, first, count, chunk);
    size_t head_size = set.head_size, end = views[count - 1].end;
    kc_kv_head head = head_of(set, chunk);
    _Alignas(64) float scores[QUERIES][KC_KV_CHUNK];
    multiply_keys(times_keys(scores[0], queries, head, count, end, head_size), stream);
    if (kc_holds_floats(CACHE)) {
        attend_floats(results, scores, set, head.values, views, count, stream);
        return;
    }
    bool is_whole = views[0].end == KC_KV_CHUNK;
    for (size_t i = 0; i < count; i++) is_whole &= !views[i].hidden && !views[i].path;
    if (is_whole) weigh_whole(scores, queries, set, head, count, results);
    else weigh_and_quantize(CACHE, false, scores, queries, head, views, count, kc_round_up(end, 16), results, head_size,
                            set.value_size);
    multiply_values(times_values(results, scores[0], head, count, end, set.value_size), stream);
}

KC_INLINE void finish_query(float *y, partial *result, query_set set, size_t query) {
    size_t place = query_place(set, query), padded = kc_padded_head(set.head_size);
    if (set.sinks) add_sink(result, set.sinks[place % (set.kv_heads * set.group)], set.value_size);
    if (CACHE == KC_KV_Q8) {
        kc_rotate(result->weighted, kc_padded_head(set.value_size), padded);
        result->total *= (float)kc_rotation_size(padded);
    }
    finish(y + place * set.value_size, result, set.value_size);
}

#endif
