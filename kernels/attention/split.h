/* Attention for a few rows: threads share out the cache's chunks, then a second stage merges them in order. */
#include "attention/side_by_side.h"
#include "partition.h"

/* A thread gathers the queries of a KV head when it first needs them. Its scratch holds them, and then which it has. */
static const query *queries_of(void *scratch, const float *q, query_set set) {
    size_t count = set.segment->rows * set.group;
    bool *is_gathered = (bool *)query_at(scratch, set.kv_heads * count, set.head_size) + set.kv_head;
    query *queries = query_at(scratch, set.kv_head * count, set.head_size);
    if (!*is_gathered) gather_queries(queries, q, set, 0, count);
    *is_gathered = true;
    return queries;
}

static void attend_queries(void *results, const query *queries, query_set set, query_range own, size_t chunk,
                           kc_stream *stream) {
    kc_stream idle = kc_idle_stream();
    if (set.is_latent) find_latent_values(set, chunk);
    if (!start_fetching(set, chunk, stream)) stream = &idle;
    query_range reaching = queries_reaching(set, chunk, own);
    for (size_t first = reaching.first; first < reaching.end; first += QUERIES)
        attend_chunk(partial_at(results, first, set.value_size), query_at(queries, first, set.head_size), set, first,
                     kc_min(QUERIES, reaching.end - first), chunk, stream);
}

/* Writes the partials of `count` pieces, side by side as far as the chunks allow, and the rest one by one. */
static void attend_pieces(void *partials, const float *q, query_set set, size_t count, void *scratch, kc_work *work) {
    size_t earliest = first_chunk_of(set, 0), queries = set.segment->rows * set.group;
    memset(query_at(scratch, set.kv_heads * queries, set.head_size), 0, set.kv_heads * sizeof(bool));
    chunk_range whole = whole_chunks(set);
    size_t before = (whole.first - earliest) * set.kv_heads;
    size_t step = kc_units_per_stream((whole.end - whole.first) * set.kv_heads, work);
    KC_FOR_TILES(tile, work, step) {
        piece pieces[KC_STREAMS];
        for (size_t i = 0, index = before + tile; i < KC_STREAMS; i++, index += step) {
            set.kv_head = index % set.kv_heads;
            pieces[i].head = head_of(set, earliest + index / set.kv_heads);
            pieces[i].queries = queries_of(scratch, q, set);
            pieces[i].results = partial_at(partials, index * queries, set.value_size);
        }
        attend_side_by_side(pieces, set);
    }

    /* With threads to spare, a piece is cut by its queries, and a tile gathers only its own. */
    size_t left = count - step * KC_STREAMS;
    size_t cuts = left ? kc_min(queries, kc_max(1, kc_threads(work) / count)) : 1;
    kc_stream stream = kc_stream_for_rows(queries, work);
    KC_FOR_TILES(tile, work, left * cuts) {
        size_t index = tile / cuts < before ? tile / cuts : tile / cuts + step * KC_STREAMS;
        query_range own = {queries * (tile % cuts) / cuts, queries * (tile % cuts + 1) / cuts};
        set.kv_head = index % set.kv_heads;
        query *room = query_at(scratch, set.kv_head * queries, set.head_size);
        if (cuts > 1) gather_queries(query_at(room, own.first, set.head_size), q, set, own.first, own.end - own.first);
        attend_queries(partial_at(partials, index * queries, set.value_size), cuts > 1 ? room : queries_of(scratch, q, set),
                       set, own, earliest + index / set.kv_heads, &stream);
    }
}

/* `results` are those of the earliest chunk that any query sees; each later chunk's lie `stride` partials further. */
static void merge_query(float *y, void *results, size_t stride, query_set set, size_t index) {
    size_t earliest = first_chunk_of(set, 0);
    size_t chunk = first_chunk_of(set, index) - earliest;
    size_t last = reach_of(set, token_of(set, index)) / KC_KV_CHUNK - earliest;
    partial *merged = partial_at(results, chunk * stride + index, set.value_size);
    start_merging(VALUES, merged, merged, set.value_size);
    while (++chunk <= last)
        merge(VALUES, merged, partial_at(results, chunk * stride + index, set.value_size), set.value_size);
    finish_query(y, merged, set, index);
}

/* A tile is some query heads of one KV head: all of them, unless that leaves threads idle. */
static void merge_heads(float *y, void *partials, query_set set, kc_work *work) {
    size_t rows = set.segment->rows, queries = rows * set.group;
    size_t pieces = kc_min(set.group, kc_ceil_div(kc_threads(work), set.kv_heads));
    KC_FOR_TILES(tile, work, set.kv_heads * pieces) {
        set.kv_head = tile / pieces;
        size_t first = set.group * (tile % pieces) / pieces, end = set.group * (tile % pieces + 1) / pieces;
        void *results = partial_at(partials, set.kv_head * queries, set.value_size);
        for (size_t row = 0; row < rows; row++)
            for (size_t head = first; head < end; head++)
                merge_query(y, results, set.kv_heads * queries, set, row * set.group + head);
        size_t before = set.kv_head * set.group;
        kc_wrote(work, rows, (before + first) * set.value_size, (before + end) * set.value_size);
    }
}

/* `partials` is ordered [segment][chunk][KV head][query]. */
void ATTENTION_SPLIT(ATTENTION_OPERANDS, void *partials, void *scratch, int stage, kc_work *work) {
    for (const kc_segment *segment = segments.items; segment < segments.items + segments.count; segment++) {
        query_set set = QUERIES_OF(segment, scratch);
        size_t queries = segment->rows * set.group;
        size_t chunks = kc_ceil_div(segment->start + segment->rows, KC_KV_CHUNK) - first_chunk_of(set, 0);
        if (stage == 0) attend_pieces(partials, q, set, chunks * kv_heads, after_latent_values(scratch, value_size), work);
        else merge_heads(y, partials, set, work);
        partials = partial_at(partials, chunks * kv_heads * queries, set.value_size);
    }
}
