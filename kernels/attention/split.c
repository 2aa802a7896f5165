/* Attention for a few rows: threads share out the cache's chunks, then a second stage merges them in order. */
#include "attention/chunk.h"

static void multiply(const kc_product *product) { kc_multiply(KC_F16, KC_FETCH_B, product); }

static void attend_queries(void *results, const float *q, kc_state cache, query_set set, size_t chunk, float scale,
                           float *gathered, kc_stream *stream) {
    size_t queries = set.segment->rows * set.group;
    for (size_t first = first_query_seeing(set, chunk); first < queries; first += QUERIES) {
        size_t count = kc_min(QUERIES, queries - first);
        gather_queries(gathered, q, set, first, count);
        attend_chunk(partial_at(results, first, set.head_size), gathered, set, first, count, cache, chunk, scale, stream);
    }
}

/* `results` are those of the first chunk; each later chunk's lie `stride` partials further. */
static void merge_queries(float *y, void *results, size_t stride, query_set set) {
    for (size_t query = 0; query < set.segment->rows * set.group; query++) {
        partial *merged = partial_at(results, query, set.head_size);
        for (size_t chunk = 1; chunk <= (set.segment->start + query / set.group) / KC_KV_CHUNK; chunk++)
            merge(merged, partial_at(results, chunk * stride + query, set.head_size), set.head_size);
        finish(y + query_offset(set, query), merged, set.head_size);
    }
}

/* `partials` is ordered [segment][chunk][KV head][query]. */
void kc_attention_split(float *y, const float *q, kc_state cache, kc_segments segments, size_t width, size_t kv_heads,
                        size_t head_size, float scale, void *partials, void *scratch, int stage, kc_work *work) {
    kc_stream stream = {0};
    for (const kc_segment *segment = segments.items; segment < segments.items + segments.count; segment++) {
        size_t chunks = kc_ceil_div(segment->start + segment->rows, KC_KV_CHUNK);
        size_t queries = segment->rows * (width / head_size / kv_heads);
        KC_FOR_TILES(tile, work, stage == 0 ? chunks * kv_heads : kv_heads) {
            query_set set = queries_of(segment, tile % kv_heads, kv_heads, width, head_size);
            void *results = partial_at(partials, tile * queries, head_size);
            if (stage == 0) attend_queries(results, q, cache, set, tile / kv_heads, scale, scratch, &stream);
            else merge_queries(y, results, kv_heads * queries, set);
        }
        partials = partial_at(partials, chunks * kv_heads * queries, head_size);
    }
}
