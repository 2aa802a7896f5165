/* Attention for many rows: a tile is a block of queries, which share each chunk while it is in the cache. */
#include "attention/chunk.h"

enum { BLOCK_QUERIES = 16 * QUERIES }; /* the map's scratch size counts on this */

static void multiply(const kc_product *product) { kc_multiply(KC_F16, false, product); }

static void attend_block(float *y, const float *q, kc_state cache, query_set set, size_t first, size_t count, float scale,
                         void *scratch) {
    size_t head_size = set.head_size, last_key = set.segment->start + (first + count - 1) / set.group;
    void *merged = scratch, *latest = partial_at(scratch, BLOCK_QUERIES, head_size);
    float *gathered = (float *)partial_at(latest, QUERIES, head_size);
    gather_queries(gathered, q, set, first, count);
    for (size_t chunk = 0; chunk <= last_key / KC_KV_CHUNK; chunk++) {
        size_t seeing = first_query_seeing(set, chunk);
        for (size_t at = seeing > first ? seeing - first : 0; at < count; at += QUERIES) {
            size_t some = kc_min(QUERIES, count - at);
            void *results = chunk ? latest : partial_at(merged, at, head_size);
            attend_chunk(results, gathered + at * head_size, set, first + at, some, cache, chunk, scale);
            for (size_t i = 0; chunk && i < some; i++)
                merge(partial_at(merged, at + i, head_size), partial_at(latest, i, head_size), head_size);
        }
    }
    for (size_t i = 0; i < count; i++) finish(y + query_offset(set, first + i), partial_at(merged, i, head_size), head_size);
}

void kc_attention_tiled(float *y, const float *q, kc_state cache, kc_segments segments, size_t width, size_t kv_heads,
                        size_t head_size, float scale, void *scratch, kc_work *work) {
    for (const kc_segment *segment = segments.items; segment < segments.items + segments.count; segment++) {
        size_t queries = segment->rows * (width / head_size / kv_heads), blocks = kc_ceil_div(queries, BLOCK_QUERIES);
        KC_FOR_TILES(tile, work, kv_heads * blocks) {
            size_t first = (blocks - 1 - tile % blocks) * BLOCK_QUERIES; /* later rows cost more, so they go first */
            attend_block(y, q, cache, queries_of(segment, tile / blocks, kv_heads, width, head_size), first,
                         kc_min(BLOCK_QUERIES, queries - first), scale, scratch);
        }
    }
}
