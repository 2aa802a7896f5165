/* What both attention kernels share: a few queries against one chunk of the cache, and the merge of the results. */
#ifndef KC_ATTENTION_CHUNK_H
#define KC_ATTENTION_CHUNK_H

#include "layout/kv_cache.h"
#include "linear/float_tile.h"
#include "vector/math.h"

enum { QUERIES = KC_PRODUCT_ROWS };

/* The softmax of some keys, not yet divided: `weighted` is the values times exp(score - largest). */
typedef struct {
    float largest, total;
    _Alignas(64) float weighted[];
} partial;

KC_INLINE size_t partial_bytes(size_t head_size) { return sizeof(partial) + kc_padded_head(head_size) * sizeof(float); }

KC_INLINE partial *partial_at(void *partials, size_t index, size_t head_size) {
    return (partial *)((uint8_t *)partials + index * partial_bytes(head_size));
}

/* The queries of one segment that share a KV head are numbered row by row, `group` to a row. */
typedef struct {
    const kc_segment *segment;
    kc_state cache;
    size_t kv_head, kv_heads, group, head_size;
    float scale;
} query_set;

/* Where a query, and its result, lie in a [rows][width] array. */
KC_INLINE size_t query_offset(query_set set, size_t query) {
    size_t row = set.segment->first_row + query / set.group;
    return ((row * set.kv_heads + set.kv_head) * set.group + query % set.group) * set.head_size;
}

KC_INLINE size_t token_of(query_set set, size_t query) { return set.segment->start + query / set.group; }

KC_INLINE size_t first_chunk_of(query_set set, size_t query) {
    return kc_first_visible(set.cache, token_of(set, query)) / KC_KV_CHUNK;
}

typedef struct {
    size_t first, end;
} query_range;

/* The queries among `within` whose view starts by the key `early` and reaches the key `late`. */
KC_INLINE query_range queries_seeing(query_set set, size_t early, size_t late, query_range within) {
    size_t start = set.segment->start, first = kc_max(within.first, kc_excess(late, start) * set.group);
    size_t end =
        set.cache.window ? kc_min(within.end, kc_excess(early + set.cache.window, start) * set.group) : within.end;
    return (query_range){first, kc_max(first, end)};
}

KC_INLINE query_range queries_reaching(query_set set, size_t chunk, query_range within) {
    return queries_seeing(set, (chunk + 1) * KC_KV_CHUNK - 1, chunk * KC_KV_CHUNK, within);
}

KC_INLINE void gather_queries(float *to, const float *q, query_set set, size_t first, size_t count) {
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * set.head_size, q + query_offset(set, first + i), set.head_size * sizeof *q);
}

/* Turns the scores from `hidden` up to `count` into weights. */
KC_INLINE void weigh(float *scores, size_t hidden, size_t count, float scale, partial *result) {
    size_t padded = kc_round_up(count, KC_SUM_LANES);
    for (size_t at = 0; at < hidden; at++) scores[at] = -__builtin_inff();
    for (size_t at = count; at < padded; at++) scores[at] = -__builtin_inff();
    vf most = f_load(scores);
    for (size_t at = KC_LANES; at < padded; at += KC_LANES) most = f_max(most, f_load(scores + at));
    float largest = f_largest(most) * scale;
    kc_row_sum total = kc_row_sum_start();
    for (size_t first = 0; first < padded; first += KC_SUM_LANES)
        KC_UNROLL for (size_t i = 0; i < KC_SUM_VECTORS; i++) {
            float *at = scores + first + i * KC_LANES;
            vf weights = kc_exp(f_sub(f_mul(f_load(at), f_splat(scale)), f_splat(largest)));
            f_store(at, weights);
            total.part[i] = f_add(total.part[i], weights);
        }
    result->largest = largest;
    result->total = kc_row_sum_finish(total);
}

KC_INLINE const uint16_t *keys_of(query_set set, size_t chunk) {
    return kc_chunk_keys(set.segment, set.cache, chunk, set.kv_head, set.kv_heads, set.head_size);
}

/* The product of gathered queries and a chunk's first `visible` keys. A query's scores take a whole chunk's room. */
KC_INLINE kc_product scoring(float *scores, const float *gathered, const uint16_t *keys, size_t queries, size_t visible,
                             size_t head_size) {
    return (kc_product){
        .sums = scores, .sums_stride = KC_KV_CHUNK, .a = gathered, .a_stride = head_size, .b = keys,
        .b_stride = KC_KV_CHUNK, .rows = queries, .columns = kc_round_up(visible, 16), .depth = head_size,
        .from_zero = true};
}

/* The product of their weights and the chunk's values from `first` up to `end`. */
KC_INLINE kc_product weighting(partial *results, const float *weights, const uint16_t *values, size_t queries,
                               size_t first, size_t end, size_t head_size) {
    size_t padded = kc_padded_head(head_size);
    return (kc_product){
        .sums = results->weighted, .sums_stride = partial_bytes(head_size) / sizeof(float), .a = weights + first,
        .a_stride = KC_KV_CHUNK, .b = values + first * padded, .b_stride = padded, .rows = queries, .columns = padded,
        .depth = end - first, .from_zero = !first};
}

/* The including file defines this as kc_multiply on FP16. */
static void multiply(const kc_product *product);

/* Attends up to QUERIES gathered queries, from number `first` on, to a chunk that they all reach. */
static void attend_chunk(void *results, const float *gathered, query_set set, size_t first, size_t count, size_t chunk,
                         kc_stream *stream) {
    size_t head_size = set.head_size, first_key = chunk * KC_KV_CHUNK;
    size_t hidden[QUERIES] = {0}, visible[QUERIES] = {0}; /* each query sees the keys from the one up to the other */
    const uint16_t *keys = keys_of(set, chunk), *values = keys + kc_values_offset(head_size);
    for (size_t i = 0, token = token_of(set, first), head = first % set.group; i < count; i++) {
        hidden[i] = kc_excess(kc_first_visible(set.cache, token), first_key);
        visible[i] = kc_min(KC_KV_CHUNK, token + 1 - first_key);
        if (++head == set.group) head = 0, token++;
    }

    _Alignas(64) float scores[QUERIES][KC_KV_CHUNK];
    kc_product product = scoring(scores[0], gathered, keys, count, visible[count - 1], head_size);
    product.stream = stream;
    multiply(&product);
    for (size_t i = 0; i < count; i++) {
        partial *result = partial_at(results, i, head_size);
        if (!hidden[i] && visible[i] == KC_KV_CHUNK) weigh(scores[i], 0, KC_KV_CHUNK, set.scale, result);
        else weigh(scores[i], hidden[i], visible[i], set.scale, result);
        if (hidden[i]) memset(result->weighted, 0, kc_padded_head(head_size) * sizeof(float));
    }

    /* A value that a query may not see is never multiplied: each pass has the queries that see all of its values. */
    for (size_t at = hidden[0], from = 0, to = 0; at < visible[count - 1];) {
        while (visible[from] <= at) from++;
        while (to < count && hidden[to] <= at) to++;
        size_t end = to < count ? kc_min(visible[from], hidden[to]) : visible[from];
        product = weighting(partial_at(results, from, head_size), scores[from], values, to - from, at, end, head_size);
        product.stream = stream;
        multiply(&product);
        at = end;
    }
}

KC_INLINE void merge(partial *into, const partial *next, size_t head_size) {
    bool raises = next->largest > into->largest;
    float decay = f_first(kc_exp(f_splat(raises ? into->largest - next->largest : next->largest - into->largest)));
    vf kept = f_splat(raises ? decay : 1), added = f_splat(raises ? 1 : decay);
    into->largest = raises ? next->largest : into->largest;
    into->total = f_first(f_fma(f_splat(next->total), added, f_mul(f_splat(into->total), kept)));
    for (size_t at = 0; at < head_size; at += KC_LANES)
        f_store(into->weighted + at,
                f_fma(f_load(next->weighted + at), added, f_mul(f_load(into->weighted + at), kept)));
}

KC_INLINE void finish(float *y, const partial *result, size_t head_size) {
    for (size_t at = 0; at < head_size; at += KC_LANES)
        f_store_some(y + at, f_div(f_load(result->weighted + at), f_splat(result->total)), head_size - at);
}

#endif
