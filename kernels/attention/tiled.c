/* Attention for many rows: a tile is a block of queries, which share each chunk while it is in the cache. */
#include "attention/chunk.h"
#include "linear/widened.h"

enum { BLOCK_QUERIES = 16 * QUERIES, FEWEST_TO_WIDEN = 3 * QUERIES };

/* The map's scratch size counts on this. Two partials for each query follow, then the gathered queries. */
typedef struct {
    kc_widened wide;
    float scores[BLOCK_QUERIES][KC_KV_CHUNK];
} block_scratch;

static void multiply(const kc_product *product) { kc_multiply(KC_F16, KC_FETCH_NOTHING, product); }

static void multiply_many(kc_product product, block_scratch *scratch, const uint16_t *next, size_t head_size) {
    kc_multiply_widened(KC_F16, product, &scratch->wide, (kc_upcoming){next, KC_KV_CHUNK * head_size * sizeof *next});
}

/* Like attend_chunk, for any number of queries that see all of the chunk. */
static void attend_whole_chunk(void *results, const float *gathered, query_set set, size_t count, kc_state cache,
                               size_t chunk, float scale, block_scratch *scratch) {
    size_t head_size = set.head_size;
    const uint16_t *keys = keys_of(set, cache, chunk), *values = keys + kc_values_offset(head_size);
    multiply_many(scoring(scratch->scores[0], gathered, keys, count, KC_KV_CHUNK, head_size), scratch, values, head_size);
    for (size_t i = 0; i < count; i++) weigh(scratch->scores[i], KC_KV_CHUNK, scale, partial_at(results, i, head_size));
    bool is_last = (chunk + 1) * KC_KV_CHUNK >= set.segment->start + set.segment->rows;
    multiply_many(weighting(results, scratch->scores[0], values, count, 0, KC_KV_CHUNK, head_size), scratch,
                  keys_of(set, cache, chunk + !is_last), head_size);
}

static void attend_block(float *y, const float *q, kc_state cache, query_set set, size_t first, size_t count,
                         float scale, block_scratch *scratch) {
    size_t head_size = set.head_size, last_key = set.segment->start + (first + count - 1) / set.group;
    void *merged = scratch + 1, *latest = partial_at(merged, BLOCK_QUERIES, head_size);
    float *gathered = (float *)partial_at(latest, BLOCK_QUERIES, head_size);
    gather_queries(gathered, q, set, first, count);
    for (size_t chunk = 0; chunk <= last_key / KC_KV_CHUNK; chunk++) {
        size_t seeing = first_query_seeing(set, chunk), past = first_query_seeing(set, chunk + 1);
        size_t from = seeing > first ? seeing - first : 0, whole = past > first ? past - first : 0;
        if (whole + FEWEST_TO_WIDEN > count) whole = count;
        void *results = chunk ? latest : merged;
        for (size_t at = from; at < whole; at += QUERIES)
            attend_chunk(partial_at(results, at, head_size), gathered + at * head_size, set, first + at,
                         kc_min(QUERIES, whole - at), cache, chunk, scale, NULL);
        if (whole < count)
            attend_whole_chunk(partial_at(results, whole, head_size), gathered + whole * head_size, set, count - whole,
                               cache, chunk, scale, scratch);
        for (size_t i = from; chunk && i < count; i++)
            merge(partial_at(merged, i, head_size), partial_at(latest, i, head_size), head_size);
    }
    for (size_t i = 0; i < count; i++)
        finish(y + query_offset(set, first + i), partial_at(merged, i, head_size), head_size);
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
