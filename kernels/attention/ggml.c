/* The reductions of llama.cpp's flash attention, one query at a time. Their definitions are in the reference crate. */
#include "attention/ggml.h"

#include "layout/kv_cache.h"
#include "linear/float_tile.h"
#include "vector/ggml_math.h"
#include "vector/glibc.h"

enum { SCORE_LANES = 32, TILE = 64, PADDING = 256, PARTS = 2 };

typedef struct {
    const float *q;
    const kc_segment *segment;
    kc_state cache;
    size_t kv_head, kv_heads, head_size, visible;
    float scale;
} query;

typedef struct {
    float largest, total, *weighted;
} partial;

static const uint16_t *chunk_of(const query *query, size_t token) {
    return kc_chunk_keys(query->segment, query->cache, token / KC_KV_CHUNK, query->kv_head, query->kv_heads,
                         query->head_size);
}

static const uint16_t *keys_at(const query *query, size_t token) {
    return chunk_of(query, token) + token % KC_KV_CHUNK;
}

static const uint16_t *values_at(const query *query, size_t token) {
    return chunk_of(query, token) + kc_values_offset(query->head_size) + token % KC_KV_CHUNK * query->head_size;
}

static partial empty(float *weighted, size_t head_size) {
    return (partial){-INFINITY, 0, memset(weighted, 0, head_size * sizeof *weighted)};
}

static void shrink(float *values, size_t count, float factor) {
    for (size_t at = 0; at < count; at += KC_LANES) f_store(values + at, f_mul(f_load(values + at), f_splat(factor)));
}

/* Makes `score` the largest if it is larger, and gives the factor by which the values were shrunk. */
static float raise_to(partial *result, float score, size_t head_size) {
    if (!(score > result->largest)) return 1;
    float decay = kc_glibc_exp(result->largest - score);
    result->largest = score;
    shrink(result->weighted, head_size, decay);
    return decay;
}

/* The scores of a vector of keys. */
static vf lane_scores(const query *query, const uint16_t *keys) {
    vf lanes[SCORE_LANES];
    for (size_t lane = 0; lane < SCORE_LANES; lane++) {
        lanes[lane] = f_splat(0);
        for (size_t at = lane; at < query->head_size; at += SCORE_LANES)
            lanes[lane] = f_fma(f_splat(query->q[at]), f_load_f16(keys + at * KC_KV_CHUNK), lanes[lane]);
    }
    for (size_t i = 0; i < 8; i++) lanes[i] = f_add(f_add(lanes[i], lanes[i + 8]), f_add(lanes[i + 16], lanes[i + 24]));
    return f_mul(kc_fold(lanes, 8), f_splat(query->scale));
}

static void key_by_key(partial *result, const query *query, size_t first, size_t end) {
    float scores[KC_LANES] = {0};
    for (size_t token = first; token < end; token++) {
        if (token % KC_LANES == 0) f_store(scores, lane_scores(query, keys_at(query, token)));
        float score = scores[token % KC_LANES], decay = raise_to(result, score, query->head_size);
        float weight = kc_glibc_exp(score - result->largest), *weighted = result->weighted;
        const uint16_t *values = values_at(query, token);
        for (size_t at = 0; at < query->head_size; at += KC_LANES)
            f_store(weighted + at, f_fma(f_splat(weight), f_load_f16(values + at), f_load(weighted + at)));
        result->total = fmaf(result->total, decay, weight);
    }
}

static void split(partial *result, const query *query, float *scratch) {
    size_t part = kc_round_up(query->visible, PADDING) / PARTS;
    for (size_t first = 0; first < query->visible; first += part) {
        partial next = empty(scratch, query->head_size);
        key_by_key(&next, query, first, kc_min(query->visible, first + part));
        float largest = next.largest > result->largest ? next.largest : result->largest;
        float kept = kc_glibc_exp(result->largest - largest), added = kc_glibc_exp(next.largest - largest);
        for (size_t at = 0; at < query->head_size; at++)
            result->weighted[at] = fmaf(result->weighted[at], kept, next.weighted[at] * added);
        result->total = fmaf(result->total, kept, next.total * added);
        result->largest = largest;
    }
}

static void multiply_row(float *sums, const float *a, const uint16_t *b, size_t stride, size_t columns, size_t depth) {
    kc_product row = {.sums = sums, .a = a, .b = b, .b_stride = stride, .rows = 1, .columns = columns, .depth = depth};
    kc_multiply(KC_F16, KC_FETCH_NOTHING, &row);
}

static void tiled(partial *result, const query *query) {
    size_t head_size = query->head_size;
    for (size_t first = 0; first < query->visible; first += TILE) {
        size_t count = kc_min(TILE, query->visible - first);
        float weights[TILE] = {0}, largest = -INFINITY;
        multiply_row(weights, query->q, keys_at(query, first), KC_KV_CHUNK, TILE, head_size);
        for (size_t i = 0; i < TILE; i++) {
            weights[i] = i < count ? weights[i] * query->scale : -INFINITY;
            if (weights[i] > largest) largest = weights[i];
        }
        float decay = raise_to(result, largest, head_size);
        for (size_t at = 0; at < TILE; at += KC_LANES)
            f_store(weights + at, kc_ggml_exp(f_sub(f_load(weights + at), f_splat(result->largest))));
        multiply_row(result->weighted, weights, values_at(query, first), head_size, head_size, count);
        double sum = 0;
        for (const float *w = weights; w < weights + TILE; w += 8)
            sum += ((w[0] + w[4]) + (w[2] + w[6])) + ((w[1] + w[5]) + (w[3] + w[7]));
        result->total = (float)((double)(result->total * decay) + sum);
    }
}

static kc_ggml_reduction route(const kc_segment *segment) {
    if (segment->rows == 1 && segment->start >= PADDING) return KC_GGML_SPLIT_KV;
    return segment->rows >= TILE ? KC_GGML_TILED : KC_GGML_ONLINE;
}

void kc_attention_ggml(float *y, const float *q, kc_state cache, kc_segments segments, size_t width, size_t kv_heads,
                       size_t head_size, float scale, kc_ggml_reduction selector, void *scratch, kc_work *work) {
    size_t heads = width / head_size;
    for (const kc_segment *segment = segments.items; segment < segments.items + segments.count; segment++) {
        kc_ggml_reduction reduction = selector == KC_GGML_ROUTED ? route(segment) : selector;
        KC_FOR_TILES(tile, work, heads * segment->rows) {
            size_t head = tile / segment->rows, row = tile % segment->rows;
            size_t offset = (segment->first_row + row) * width + head * head_size;
            query query = {q + offset, segment, cache, head / (heads / kv_heads), kv_heads, head_size,
                           segment->start + row + 1, scale};
            partial result = empty(y + offset, head_size);
            if (reduction == KC_GGML_TILED) tiled(&result, &query);
            else if (reduction == KC_GGML_SPLIT_KV) split(&result, &query, scratch);
            else key_by_key(&result, &query, 0, query.visible);
            shrink(result.weighted, head_size, 1 / result.total);
        }
    }
}
