/* Attention in FP32 with no cache: every row sees every row, or those near it in its own text. A lane is a query, so the
 * softmax needs no sum across lanes, and keys and values are multiplied one element at a time, whatever the head's size. */
#include <float.h>

#include "vector/math.h"
#include "vector/stream.h"
#include "vector/transpose.h"

enum { CHUNK = 96, ROWS = 6, VECTORS = KC_REGISTERS == 32 ? 4 : 2, QUERIES = VECTORS * KC_LANES };
enum { TILE_QUERIES = 64, SETS = TILE_QUERIES / QUERIES };

/* One number for each query of a set. */
typedef struct {
    vf part[VECTORS];
} across;

#define EACH_PART KC_UNROLL for (int v = 0; v < VECTORS; v++)
#define EACH_SUM KC_UNROLL for (int r = 0; r < rows; r++) EACH_PART

/* out[r] = out[r] * kept + the sum of a[r * row_step + i * step] * b[i], from zero if `kept` is NULL.
 * If `is_masked`, the terms with a negative b are left out. */
KC_INLINE void product_rows(int rows, bool is_masked, across *out, const across *kept, const float *a, size_t row_step,
                            size_t step, const across *b, size_t depth) {
    vf sums[ROWS][VECTORS];
    EACH_SUM sums[r][v] = kept ? f_mul(out[r].part[v], kept->part[v]) : f_splat(0);
    for (const across *end = b + depth; b < end; b++, a += step) {
        vf line[VECTORS];
        EACH_PART line[v] = b->part[v];
        EACH_SUM {
            vf sum = f_fma(f_splat(a[(size_t)r * row_step]), line[v], sums[r][v]);
            sums[r][v] = is_masked ? f_if_less(line[v], f_splat(0), sums[r][v], sum) : sum;
        }
    }
    EACH_SUM out[r].part[v] = sums[r][v];
}

KC_INLINE void product(size_t count, bool is_masked, across *out, const across *kept, const float *a, size_t row_step,
                       size_t step, const across *b, size_t depth) {
    size_t row = 0;
    for (; !is_masked && row + ROWS <= count; row += ROWS)
        product_rows(ROWS, false, out + row, kept, a + row * row_step, row_step, step, b, depth);
    KC_UNROLL for (int rows = 4; rows; rows /= 2)
        for (; row + (size_t)rows <= count; row += (size_t)rows)
            product_rows(rows, is_masked, out + row, kept, a + row * row_step, row_step, step, b, depth);
}

/* These three are not inlined, so that their loops have every register. */
static __attribute__((noinline)) void score(across *scores, const float *keys, size_t count, const across *queries,
                                            size_t head_size) {
    product(count, false, scores, NULL, keys, head_size, 1, queries, head_size);
}

static __attribute__((noinline, nonnull)) void add_values(across *weighted, const across *kept, const float *values,
                                                          size_t count, const across *weights, size_t head_size) {
    product(head_size, false, weighted, kept, values, 1, head_size, weights, count);
}

static __attribute__((noinline, nonnull)) void add_some_values(across *weighted, const across *kept, const float *values,
                                                               size_t count, const across *weights, size_t head_size) {
    product(head_size, true, weighted, kept, values, 1, head_size, weights, count);
}

typedef struct {
    across largest, total, kept;
} running;

/* Turns scores into weights, and meanwhile fetches `bytes` of each of the two runs that the next products read. */
KC_INLINE void weigh(across *scores, size_t keys, running *state, const void *const next[2], size_t bytes) {
    across raised = state->largest, added;
    for (size_t key = 0; key < keys; key++) EACH_PART raised.part[v] = f_max(raised.part[v], scores[key].part[v]);
    EACH_PART added.part[v] = f_splat(0);
    for (size_t key = 0, fetched = 0, share = bytes / CHUNK; key < keys; key++) {
        for (; fetched < (key + 1) * share; fetched += KC_CACHE_LINE)
            KC_UNROLL for (int i = 0; i < 2; i++) kc_prefetch(next[i], fetched);
        EACH_PART {
            scores[key].part[v] = kc_exp(f_sub(scores[key].part[v], raised.part[v]));
            added.part[v] = f_add(added.part[v], scores[key].part[v]);
        }
    }
    EACH_PART {
        state->kept.part[v] = kc_exp(f_sub(state->largest.part[v], raised.part[v]));
        state->total.part[v] = f_fma(state->total.part[v], state->kept.part[v], added.part[v]);
    }
    state->largest = raised;
}

/* One KV head of rows that may see each other, and how far each does. */
typedef struct {
    const float *keys, *values;
    size_t rows, head_size, before, after;
} text;

/* For the keys from `first` up to `end`, sets the numbers of the queries that do not see them. */
static void mask(across *numbers, text text, size_t first_query, size_t first, size_t end, float hidden) {
    for (size_t key = first; key < end; key++) {
        float *lanes = (float *)&numbers[key - first];
        size_t earliest = kc_excess(key, text.after + first_query);
        for (size_t lane = 0; lane < kc_min(QUERIES, earliest); lane++) lanes[lane] = hidden;
        for (size_t lane = kc_excess(key + text.before + 1, first_query); lane < QUERIES; lane++) lanes[lane] = hidden;
    }
}

/* One set of queries, from `query` on, against the chunk that starts at the key `chunk`. */
KC_INLINE void attend_chunk(across *weighted, running *state, const across *queries, text text, size_t query, size_t set,
                            size_t chunk, across *scores) {
    size_t head_size = text.head_size, last_query = kc_min(query + QUERIES, text.rows) - 1;
    size_t first = kc_max(chunk, kc_excess(query, text.before));
    size_t end = kc_min(kc_min(chunk + CHUNK, text.rows), last_query + text.after + 1);
    if (first >= end) return;
    /* The keys up to each edge are seen by some of the queries, by all, and by some again. */
    size_t edges[4] = {first, kc_min(end, kc_max(first, kc_excess(last_query, text.before))), 0, end};
    edges[2] = kc_max(edges[1], kc_min(end, query + text.after + 1));
    size_t share = CHUNK / SETS * head_size;
    const void *next[2] = {text.values + first * head_size + set * share, text.keys + end * head_size + set * share};

    score(scores, text.keys + first * head_size, end - first, queries, head_size);
    for (int i = 0; i < 3; i += 2) mask(scores + edges[i] - first, text, query, edges[i], edges[i + 1], -__builtin_inff());
    weigh(scores, end - first, state, next, share * sizeof(float));
    for (int i = 0; i < 3; i++) {
        across *weights = scores + edges[i] - first;
        size_t count = edges[i + 1] - edges[i];
        if (!count) continue;
        if (i != 1) mask(weights, text, query, edges[i], edges[i + 1], -1);
        const float *values = text.values + edges[i] * head_size;
        (i == 1 ? add_values : add_some_values)(weighted, &state->kept, values, count, weights, head_size);
        EACH_PART state->kept.part[v] = f_splat(1);
    }
}

/* The tile of queries from `query` on. Its sets take each chunk in turn, so that it comes from far only once. */
static void attend(float *y, const float *q, size_t width, text text, size_t query, float scale, across *scores) {
    size_t head_size = text.head_size, queries = kc_min(TILE_QUERIES, text.rows - query);
    size_t sets = kc_ceil_div(queries, QUERIES);
    across *gathered = scores + CHUNK, *weighted = gathered + sets * head_size;
    running states[SETS];
    memset(gathered, 0, 2 * sets * head_size * sizeof *gathered);
    for (size_t set = 0, first = 0; set < sets; set++, first += QUERIES) {
        across *own = gathered + set * head_size;
        kc_transpose((float *)own, QUERIES, q + first * width, width, kc_min(QUERIES, queries - first), head_size);
        for (size_t at = 0; at < head_size; at++) EACH_PART own[at].part[v] = f_mul(own[at].part[v], f_splat(scale));
        EACH_PART states[set].largest.part[v] = f_splat(-FLT_MAX), states[set].total.part[v] = f_splat(0);
    }
    size_t end = kc_min(text.rows, query + queries + text.after);
    for (size_t chunk = kc_excess(query, text.before) / CHUNK * CHUNK; chunk < end; chunk += CHUNK)
        for (size_t set = 0; set < sets; set++)
            attend_chunk(weighted + set * head_size, &states[set], gathered + set * head_size, text,
                         query + set * QUERIES, set, chunk, scores);
    for (size_t set = 0, first = 0; set < sets; set++, first += QUERIES) {
        across *own = weighted + set * head_size;
        for (size_t at = 0; at < head_size; at++)
            EACH_PART own[at].part[v] = f_div(own[at].part[v], states[set].total.part[v]);
        kc_transpose(y + first * width, width, (float *)own, QUERIES, head_size, kc_min(QUERIES, queries - first));
    }
}

/* Copies each KV head to one run of `packed`: its keys, then its values. */
static void pack(float *packed, const float *keys, const float *values, size_t rows, size_t kv_width, size_t head_size,
                 kc_work *work) {
    KC_FOR_TILES(tile, work, kc_ceil_div(rows, TILE_QUERIES))
        for (size_t column = 0; column < kv_width; column += head_size)
            for (size_t row = tile * TILE_QUERIES; row < kc_min(rows, (tile + 1) * TILE_QUERIES); row++) {
                float *to = packed + 2 * column * rows + row * head_size;
                KC_FOR_VECTORS(head_size) {
                    KC_STORE(to, KC_LOAD(keys + row * kv_width + column));
                    KC_STORE(to + rows * head_size, KC_LOAD(values + row * kv_width + column));
                }
            }
}

/* A tile is one head, for the tiles of queries that start within a block of rows. With no `positions`, all is one text. */
void kc_text_attention(float *y, const float *q, const float *keys, const float *values, const uint32_t *positions,
                       size_t rows, size_t width, size_t kv_width, size_t head_size, float scale, size_t before,
                       size_t after, void *packed, void *scratch, int stage, kc_work *work) {
    size_t blocks = kc_ceil_div(rows, TILE_QUERIES);
    if (stage == 0) pack(packed, keys, values, rows, kv_width, head_size, work);
    else KC_FOR_TILES(tile, work, width / head_size * blocks) {
        size_t head = tile / blocks, block = tile % blocks * TILE_QUERIES, start = positions ? block : 0;
        const float *own = (float *)packed + head / (width / kv_width) * 2 * rows * head_size;
        while (start && positions[start]) start--;
        for (size_t end; start < kc_min(rows, block + TILE_QUERIES); start = end) {
            for (end = positions ? kc_max(start, block) + 1 : rows; end < rows && positions[end];) end++;
            size_t query = kc_round_up(kc_excess(block, start), TILE_QUERIES);
            size_t offset = (start + query) * width + head * head_size;
            text text = {own + start * head_size, own + (rows + start) * head_size, end - start, head_size, before, after};
            if (query < text.rows) attend(y + offset, q + offset, width, text, query, scale, scratch);
        }
    }
}

void kc_full_attention(float *y, const float *q, const float *keys, const float *values, size_t rows, size_t width,
                       size_t kv_width, size_t head_size, float scale, void *packed, void *scratch, int stage,
                       kc_work *work) {
    kc_text_attention(y, q, keys, values, NULL, rows, width, kv_width, head_size, scale, rows, rows, packed, scratch,
                      stage, work);
}
