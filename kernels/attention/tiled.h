/* Attention for many rows: a tile is a block of queries, which share each chunk while it is in the cache. */
#include "attention/side_by_side.h"
#include "linear/widened.h"

enum { BLOCK_QUERIES = 16 * QUERIES, FEWEST_TO_WIDEN = 3 * QUERIES };

/* The maps' scratch size counts on this. Two partials for each query follow, then the gathered queries. */
typedef struct {
    kc_widened wide;
    float scores[BLOCK_QUERIES][KC_KV_CHUNK];
} block_scratch;

/* Like attend_chunk, for any number of queries that see all of the chunk. */
static void attend_whole_chunk(partial *results, const query *queries, query_set set, size_t count, size_t chunk,
                               block_scratch *scratch) {
    size_t head_size = set.head_size, bytes = kc_keys_bytes(CACHE, head_size);
    kc_kv_head head = head_of(set, chunk);
    kc_upcoming upcoming = {head.keys + bytes, set.is_latent ? 0 : (size_t)(head.values - head.keys)};
    kc_product product = times_keys(scratch->scores[0], queries, head, count, KC_KV_CHUNK, head_size);
    kc_multiply_widened(KEYS, product, &scratch->wide, upcoming);
    weigh_whole(scratch->scores, queries, set, head, count, results);

    bool is_last = (chunk + 1) * KC_KV_CHUNK >= set.segment->start + set.segment->rows;
    upcoming = (kc_upcoming){head_of(set, chunk + !is_last).keys, bytes};
    product = times_values(results, scratch->scores[0], head, count, KC_KV_CHUNK, set.value_size);
    kc_multiply_widened(VALUES, product, &scratch->wide, upcoming);
}

/* Writes the partial of each of a block's queries that reach the chunk. */
static void attend_reaching(void *latest, const query *gathered, query_set set, query_range block, size_t chunk,
                            block_scratch *scratch, kc_stream *stream) {
    if (set.is_latent) find_latent_values(set, chunk);
    query_range reaching = queries_reaching(set, chunk, block);
    query_range whole = queries_seeing(set, chunk * KC_KV_CHUNK, (chunk + 1) * KC_KV_CHUNK - 1, reaching);
    bool has_tree = kc_branches(set.segment) && set.segment->start + set.segment->rows <= (chunk + 1) * KC_KV_CHUNK;
    if (whole.end - whole.first < FEWEST_TO_WIDEN || has_tree) whole.first = whole.end = reaching.end;
    /* A sequence that only decodes in this step waits for memory, as it does in a step of few rows. */
    kc_stream idle = kc_idle_stream();
    if (block.end - block.first >= FEWEST_TO_WIDEN || !start_fetching(set, chunk, stream)) stream = &idle;
    for (size_t index = reaching.first, count; index < reaching.end; index += count) {
        partial *results = partial_at(latest, index - block.first, set.value_size);
        const query *queries = query_at(gathered, index - block.first, set.head_size);
        if (index == whole.first) {
            attend_whole_chunk(results, queries, set, count = whole.end - index, chunk, scratch);
        } else {
            count = kc_min(QUERIES, (index < whole.first ? whole.first : reaching.end) - index);
            attend_chunk(results, queries, set, index, count, chunk, stream);
        }
    }
}

/* Merges a chunk's partials into those of the chunks before, which the queries below `begun` have. */
static size_t merge_chunk(void *merged, void *latest, query_set set, query_range block, size_t chunk, size_t begun) {
    query_range reaching = queries_reaching(set, chunk, block);
    for (size_t index = reaching.first; index < reaching.end; index++) {
        partial *into = partial_at(merged, index - block.first, set.value_size);
        partial *next = partial_at(latest, index - block.first, set.value_size);
        if (index < begun) merge(VALUES, into, next, set.value_size);
        else start_merging(VALUES, into, next, set.value_size);
    }
    return reaching.end;
}

static void attend_block(float *y, const float *q, query_set set, query_range block, block_scratch *scratch,
                         const kc_work *work) {
    size_t queries = block.end - block.first;
    size_t first_chunk = first_chunk_of(set, block.first);
    size_t last_chunk = reach_of(set, token_of(set, block.end - 1)) / KC_KV_CHUNK;
    void *merged = scratch + 1, *latest = partial_at(merged, BLOCK_QUERIES, set.value_size);
    query *gathered = (query *)partial_at(latest, BLOCK_QUERIES, set.value_size);
    gather_queries(gathered, q, set, block.first, queries);
    kc_stream stream = kc_stream_for_rows(queries, work);
    chunk_range whole = kc_reading_of(work) == KC_READ_STREAMS ? whole_chunks(set) : (chunk_range){0, 0};
    for (size_t chunk = first_chunk, begun = block.first, count; chunk <= last_chunk; chunk += count) {
        count = whole.first <= chunk && chunk + KC_STREAMS <= whole.end ? KC_STREAMS : 1;
        if (count > 1) {
            piece pieces[KC_STREAMS];
            for (size_t i = 0; i < KC_STREAMS; i++)
                pieces[i] = (piece){head_of(set, chunk + i), gathered, partial_at(latest, i * queries, set.value_size)};
            attend_side_by_side(pieces, set);
        } else {
            attend_reaching(latest, gathered, set, block, chunk, scratch, &stream);
        }
        for (size_t i = 0; i < count; i++)
            begun = merge_chunk(merged, partial_at(latest, i * queries, set.value_size), set, block, chunk + i, begun);
    }
    for (size_t index = block.first; index < block.end; index++)
        finish_query(y, partial_at(merged, index - block.first, set.value_size), set, index);
}

static void attend_blocks(float *y, const float *q, query_set set, void *scratch, kc_work *work) {
    size_t queries = set.segment->rows * set.group, blocks = kc_ceil_div(queries, BLOCK_QUERIES);
    KC_FOR_TILES(tile, work, set.kv_heads * blocks) {
        size_t first = (blocks - 1 - tile % blocks) * BLOCK_QUERIES; /* later rows cost more, so they go first */
        set.kv_head = tile / blocks;
        attend_block(y, q, set, (query_range){first, kc_min(queries, first + BLOCK_QUERIES)}, scratch, work);
    }
}

void ATTENTION_TILED(ATTENTION_OPERANDS, void *scratch, kc_work *work) {
    for (const kc_segment *segment = segments.items; segment < segments.items + segments.count; segment++)
        attend_blocks(y, q, QUERIES_OF(segment, scratch), after_latent_values(scratch, value_size), work);
}
