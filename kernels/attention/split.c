/* Attention for a few rows: threads share out the cache's chunks, then a second stage merges them in order. */
#include "attention/chunk.h"
#include "linear/side_by_side.h"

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
    kc_stream idle = kc_idle_stream();
    if (used <= KC_KV_CHUNK * 3 / 4) fetch_used(keys_of(set, chunk), used, set.head_size), stream = &idle;
    else kc_stream_seek(stream, keys_of(set, chunk));

    query_range reaching = queries_reaching(set, chunk, (query_range){0, set.segment->rows * set.group});
    for (size_t first = reaching.first; first < reaching.end; first += QUERIES) {
        size_t count = kc_min(QUERIES, reaching.end - first);
        gather_queries(gathered, q, set, first, count);
        attend_chunk(partial_at(results, first, set.head_size), gathered, set, first, count, chunk, stream);
    }
}

static void multiply_side_by_side(const kc_product *products) {
    KC_UNROLL for (size_t rows = 1; rows <= QUERIES; rows++)
        if (rows == products->rows) kc_multiply_side_by_side(KC_F16, rows, products);
}

/* One row against KC_STREAMS pieces that it sees whole, `step` apart. A piece is one KV head of one chunk. */
static void attend_side_by_side(void *partials, const float *q, query_set set, size_t piece, size_t step) {
    _Alignas(64) float scores[KC_STREAMS][QUERIES][KC_KV_CHUNK];
    kc_product scorings[KC_STREAMS], weightings[KC_STREAMS];
    size_t head_size = set.head_size, queries = set.group;
    for (size_t i = 0, own = piece; i < KC_STREAMS; i++, own += step) {
        set.kv_head = own % set.kv_heads;
        const uint16_t *keys = keys_of(set, first_chunk_of(set, 0) + own / set.kv_heads);
        scorings[i] = scoring(scores[i][0], q + query_offset(set, 0), keys, queries, KC_KV_CHUNK, head_size);
        weightings[i] = weighting(partial_at(partials, own * queries, head_size), scores[i][0],
                                  keys + kc_values_offset(head_size), queries, 0, KC_KV_CHUNK, head_size);
    }
    multiply_side_by_side(scorings);
    for (size_t i = 0, own = piece; i < KC_STREAMS; i++, own += step)
        for (size_t query = 0; query < queries; query++)
            weigh(scores[i][query], 0, KC_KV_CHUNK, set.scale, partial_at(partials, own * queries + query, head_size));
    multiply_side_by_side(weightings);
}

/* Writes the partials of `pieces`, side by side as far as the chunks allow, and the rest one by one. */
static void attend_pieces(void *partials, const float *q, query_set set, size_t pieces, void *scratch, kc_work *work) {
    size_t earliest = first_chunk_of(set, 0), queries = set.segment->rows * set.group, token = set.segment->start;
    size_t first_whole = kc_ceil_div(kc_first_visible(set.cache, token), KC_KV_CHUNK);
    size_t whole = kc_excess((token + 1) / KC_KV_CHUNK, first_whole), before = (first_whole - earliest) * set.kv_heads;
    bool suits = set.segment->rows == 1 && kc_suits_streams(queries, set.head_size);
    size_t step = suits ? kc_units_per_stream(whole * set.kv_heads, work) : 0;
    KC_FOR_TILES(tile, work, step) attend_side_by_side(partials, q, set, before + tile, step);

    kc_stream stream = kc_stream_for_rows(queries, work);
    KC_FOR_TILES(tile, work, pieces - step * KC_STREAMS) {
        size_t piece = tile < before ? tile : tile + step * KC_STREAMS;
        set.kv_head = piece % set.kv_heads;
        attend_queries(partial_at(partials, piece * queries, set.head_size), q, set, earliest + piece / set.kv_heads,
                       scratch, &stream);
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
    for (const kc_segment *segment = segments.items; segment < segments.items + segments.count; segment++) {
        query_set set = {segment, cache, 0, kv_heads, width / head_size / kv_heads, head_size, scale, joined};
        size_t queries = segment->rows * set.group;
        size_t chunks = kc_ceil_div(segment->start + segment->rows, KC_KV_CHUNK) - first_chunk_of(set, 0);
        if (stage == 0) attend_pieces(partials, q, set, chunks * kv_heads, scratch, work);
        else KC_FOR_TILES(kv_head, work, kv_heads) {
            set.kv_head = kv_head;
            merge_queries(y, partial_at(partials, kv_head * queries, head_size), kv_heads * queries, set);
        }
        partials = partial_at(partials, chunks * kv_heads * queries, head_size);
    }
}

void kc_attention_split(float *y, const float *q, kc_state cache, kc_segments segments, size_t width, size_t kv_heads,
                        size_t head_size, float scale, void *partials, void *scratch, int stage, kc_work *work) {
    kc_span_attention_split(y, q, cache, NULL, segments, width, kv_heads, head_size, scale, partials, scratch, stage,
                            work);
}
