/* The softmax of a few queries over one chunk of keys, and the merge of the results. */
#ifndef KC_ATTENTION_SOFTMAX_H
#define KC_ATTENTION_SOFTMAX_H

#include "layout/kv_cache.h"
#include "linear/float_tile.h"
#include "vector/math.h"

enum { QUERIES = KC_PRODUCT_ROWS };

/* What turns an integer dot product into a float: `offset` is added, and then it is multiplied. */
typedef struct {
    float scale;
    int32_t offset;
} unscaling;

/* A head of a query, as the left operand of a product. */
typedef struct {
    unscaling unscaling;
    bool is_capped;
    float to_cap; /* then this turns a dot product into units of the cap, and the scale is the cap */
    _Alignas(64) float words[];
} query;

KC_INLINE size_t query_bytes(size_t head_size) { return sizeof(query) + kc_padded_head(head_size) * sizeof(float); }

KC_INLINE query *query_at(const void *queries, size_t index, size_t head_size) {
    return (query *)((uint8_t *)queries + index * query_bytes(head_size));
}

/* The softmax of some keys, not yet divided: `weighted` is the values times exp(score - largest). */
typedef struct {
    float largest, total;
    unscaling unscaling; /* where one chunk's `weighted` holds integers */
    _Alignas(64) float weighted[];
} partial;

KC_INLINE size_t partial_bytes(size_t head_size) { return sizeof(partial) + kc_padded_head(head_size) * sizeof(float); }

KC_INLINE partial *partial_at(void *partials, size_t index, size_t head_size) {
    return (partial *)((uint8_t *)partials + index * partial_bytes(head_size));
}

/* Leaves the scores from `hidden` up to `count`, and rules out the others as far as a multiple of 16. */
KC_INLINE void hide(float *scores, size_t hidden, size_t count) {
    for (size_t at = 0; at < hidden; at++) scores[at] = -__builtin_inff();
    for (size_t at = count; at < kc_round_up(count, KC_SUM_LANES); at++) scores[at] = -__builtin_inff();
}

/* Turns `count` dot products into capped scores, in units of the cap. An infinity becomes NaN. */
static __attribute__((unused)) void squash(float *scores, size_t count, float to_cap) {
    for (size_t at = 0; at < count; at += KC_LANES) {
        vf dots = f_load(scores + at);
        f_store(scores + at, f_add(kc_tanh(f_mul(dots, f_splat(to_cap))), f_mul(dots, f_splat(0))));
    }
}

/* Turns the scores from `hidden` up to `count` into weights. */
KC_INLINE void weigh(float *scores, size_t hidden, size_t count, float scale, partial *result) {
    size_t padded = kc_round_up(count, KC_SUM_LANES);
    hide(scores, hidden, count);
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

/* The product of queries and a chunk's first `visible` float keys. A query's scores take a whole chunk's room. */
KC_INLINE kc_product scoring(float *scores, const float *gathered, const void *keys, size_t queries, size_t visible,
                             size_t head_size) {
    return (kc_product){
        .sums = scores, .sums_stride = KC_KV_CHUNK, .a = gathered, .a_stride = head_size, .b = keys,
        .b_stride = KC_KV_CHUNK, .rows = queries, .columns = kc_round_up(visible, 16), .depth = head_size,
        .from_zero = true};
}

/* The product of their weights and the chunk's values from `first`, which is at `values`, up to `end`. */
KC_INLINE kc_product weighting(partial *results, const float *weights, const void *values, size_t queries,
                               size_t first, size_t end, size_t head_size) {
    size_t padded = kc_padded_head(head_size);
    return (kc_product){
        .sums = results->weighted, .sums_stride = partial_bytes(head_size) / sizeof(float), .a = weights + first,
        .a_stride = KC_KV_CHUNK, .b = values, .b_stride = padded, .rows = queries, .columns = padded,
        .depth = end - first, .from_zero = !first};
}

KC_INLINE vf to_floats(kc_element element, const float *sums, unscaling unscaling) {
    return f_from_int(kc_zero_code(element) ? i_add(i_load(sums), i_splat(unscaling.offset)) : i_load(sums));
}

/* A vector of what one chunk's `values` have given. */
KC_INLINE vf weighted_at(kc_element values, const float *weighted, unscaling unscaling) {
    if (values == KC_F16 || values == KC_F32) return f_load(weighted);
    return f_mul(to_floats(values, weighted, unscaling), f_splat(unscaling.scale));
}

/* Begins with the first chunk, which may lie in the same place. */
KC_INLINE void start_merging(kc_element values, partial *into, const partial *first, size_t head_size) {
    unscaling own = first->unscaling;
    into->largest = first->largest;
    into->total = first->total;
    for (size_t at = 0; at < kc_padded_head(head_size); at += KC_LANES)
        f_store(into->weighted + at, weighted_at(values, first->weighted + at, own));
}

KC_INLINE void merge(kc_element values, partial *into, const partial *next, size_t head_size) {
    vf old = f_splat(into->largest), latest = f_splat(next->largest);
    vf decay = kc_exp(kc_negated_magnitude(f_sub(old, latest)));
    vf kept = f_if_less(old, latest, decay, f_splat(1)), added = f_if_less(old, latest, f_splat(1), decay);
    unscaling own = next->unscaling;
    into->largest = f_first(f_if_less(old, latest, latest, old));
    into->total = f_first(f_fma(f_splat(next->total), added, f_mul(f_splat(into->total), kept)));
    for (size_t first = 0; first < head_size; first += KC_PANEL)
        KC_UNROLL for (size_t at = first; at < first + KC_PANEL; at += KC_LANES) {
            vf weighted = weighted_at(values, next->weighted + at, own);
            f_store(into->weighted + at, f_fma(weighted, added, f_mul(f_load(into->weighted + at), kept)));
        }
}

/* A sink is one more score, whose value is zero. */
KC_INLINE void add_sink(partial *into, float sink, size_t head_size) {
    float decay = f_first(kc_exp(kc_negated_magnitude(f_splat(into->largest - sink))));
    float kept = into->largest < sink ? decay : 1;
    into->total = into->total * kept + (into->largest < sink ? 1 : decay);
    for (size_t at = 0; at < kc_padded_head(head_size); at += KC_LANES)
        f_store(into->weighted + at, f_mul(f_load(into->weighted + at), f_splat(kept)));
}

KC_INLINE void finish(float *y, const partial *result, size_t head_size) {
    for (size_t at = 0; at < head_size; at += KC_LANES)
        f_store_some(y + at, f_div(f_load(result->weighted + at), f_splat(result->total)), head_size - at);
}

#endif
