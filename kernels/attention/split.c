/* Attention for a few rows: threads share out the cache's chunks, then a second stage merges them in order. */
#include "attention/chunk.h"

static void multiply(const kc_product *product) { kc_multiply(KC_F16, KC_FETCH_B, product); }

/* Fetches only the lines that hold a chunk's first `tokens`. */
static void fetch_used(const uint16_t *keys, size_t tokens, size_t head_size) {
    for (size_t line = 0; line < head_size * KC_KV_CHUNK; line += KC_KV_CHUNK)
        for (size_t at = 0; at < tokens; at += KC_CACHE_LINE / sizeof *keys) kc_prefetch_near(keys + line + at, 0);
    for (size_t at = 0; at < tokens * kc_padded_head(head_size) * sizeof *keys; at += KC_CACHE_LINE)
        kc_prefetch_near(keys + kc_values_offset(head_size), at);
}

static void attend_queries(void *results, const float *q, query_set set, size_t chunk, float *gathered,
                           kc_stream *stream) {
    /* A stream would fetch the empty part of the last chunk too. */
    size_t used = set.segment->start + set.segment->rows - chunk * KC_KV_CHUNK;
    kc_stream finished = {(uintptr_t)keys_of(set, chunk), SIZE_MAX};
    if (used <= KC_KV_CHUNK * 3 / 4) fetch_used(keys_of(set, chunk), used, set.head_size), stream = &finished;
    else kc_stream_seek(stream, keys_of(set, chunk));

    query_range reaching = queries_reaching(set, chunk, (query_range){0, set.segment->rows * set.group});
    for (size_t first = reaching.first; first < reaching.end; first += QUERIES) {
        size_t count = kc_min(QUERIES, reaching.end - first);
        gather_queries(gathered, q, set, first, count);
        attend_chunk(partial_at(results, first, set.head_size), gathered, set, first, count, chunk, stream);
    }
}

/* `results` are those of the earliest chunk that any query sees; each later chunk's lie `stride` partials further. */
static void merge_queries(float *y, void *results, size_t stride, query_set set) {
    size_t earliest = first_chunk_of(set, 0);
    for (size_t query = 0; query < set.segment->rows * set.group; query++) {
        size_t chunk = first_chunk_of(set, query) - earliest;
        size_t last = reach_of(set, token_of(set, query)) / KC_KV_CHUNK - earliest;
        partial *merged = partial_at(results, chunk * stride + query, set.head_size);
        while (++chunk <= last)
            merge(merged, partial_at(results, chunk * stride + query, set.head_size), set.head_size);
        finish(y + query_offset(set, query), merged, set.head_size);
    }
}

/* `partials` is ordered [segment][chunk][KV head][query]. */
void kc_span_attention_split(float *y, const float *q, kc_state cache, const uint32_t *joined, kc_segments segments,
                             size_t width, size_t kv_heads, size_t head_size, float scale, void *partials,
                             void *scratch, int stage, kc_work *work) {
    kc_stream stream = {0};
    for (const kc_segment *segment = segments.items; segment < segments.items + segments.count; segment++) {
        query_set set = {segment, cache, 0, kv_heads, width / head_size / kv_heads, head_size, scale, joined};
        size_t earliest = first_chunk_of(set, 0), queries = segment->rows * set.group;
        size_t chunks = kc_ceil_div(segment->start + segment->rows, KC_KV_CHUNK) - earliest;
        KC_FOR_TILES(tile, work, stage == 0 ? chunks * kv_heads : kv_heads) {
            void *results = partial_at(partials, tile * queries, head_size);
            set.kv_head = tile % kv_heads;
            if (stage == 0) attend_queries(results, q, set, earliest + tile / kv_heads, scratch, &stream);
            else merge_queries(y, results, kv_heads * queries, set);
        }
        partials = partial_at(partials, chunks * kv_heads * queries, head_size);
    }
}

void kc_attention_split(float *y, const float *q, kc_state cache, kc_segments segments, size_t width, size_t kv_heads,
                        size_t head_size, float scale, void *partials, void *scratch, int stage, kc_work *work) {
    kc_span_attention_split(y, q, cache, NULL, segments, width, kv_heads, head_size, scale, partials, scratch, stage,
                            work);
}
