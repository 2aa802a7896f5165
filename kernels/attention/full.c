/* Attention in which every row sees every row. A lane is a query, so the softmax needs no sum across lanes, and keys
 * and values are multiplied one element at a time, whatever the head's size. */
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

/* out[r] = out[r] * kept + the sum of a[r * row_step + i * step] * b[i], from zero if `kept` is NULL. */
KC_INLINE void product_rows(int rows, across *out, const across *kept, const float *a, size_t row_step, size_t step,
                            const across *b, size_t depth) {
    vf sums[ROWS][VECTORS];
    EACH_SUM sums[r][v] = kept ? f_mul(out[r].part[v], kept->part[v]) : f_splat(0);
    for (const across *end = b + depth; b < end; b++, a += step) {
        vf line[VECTORS];
        EACH_PART line[v] = b->part[v];
        EACH_SUM sums[r][v] = f_fma(f_splat(a[(size_t)r * row_step]), line[v], sums[r][v]);
    }
    EACH_SUM out[r].part[v] = sums[r][v];
}

KC_INLINE void product(size_t count, across *out, const across *kept, const float *a, size_t row_step, size_t step,
                       const across *b, size_t depth) {
    size_t row = 0;
    for (; row + ROWS <= count; row += ROWS)
        product_rows(ROWS, out + row, kept, a + row * row_step, row_step, step, b, depth);
    KC_UNROLL for (int rows = 4; rows; rows /= 2)
        if ((count - row) & (size_t)rows)
            product_rows(rows, out + row, kept, a + row * row_step, row_step, step, b, depth), row += (size_t)rows;
}

/* These two are not inlined, so that their loops have every register. */
static __attribute__((noinline)) void score(across *scores, const float *keys, size_t count, const across *queries,
                                            size_t head_size) {
    product(count, scores, NULL, keys, head_size, 1, queries, head_size);
}

static __attribute__((noinline, nonnull)) void add_values(across *weighted, const across *kept, const float *values,
                                                          size_t count, const across *weights, size_t head_size) {
    product(head_size, weighted, kept, values, 1, head_size, weights, count);
}

typedef struct {
    across largest, total, kept;
} running;

/* Turns scores into weights, and meanwhile fetches the `bytes` that the next products read. */
KC_INLINE void weigh(across *scores, size_t keys, running *state, const void *next, size_t bytes) {
    across raised = state->largest, added;
    for (size_t key = 0; key < keys; key++) EACH_PART raised.part[v] = f_max(raised.part[v], scores[key].part[v]);
    EACH_PART added.part[v] = f_splat(0);
    for (size_t key = 0, fetched = 0, share = bytes / CHUNK; key < keys; key++) {
        for (; fetched < (key + 1) * share; fetched += KC_CACHE_LINE) kc_prefetch(next, fetched);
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

/* The sets of a tile take each chunk in turn, so that it comes from far only once. */
static void attend(float *y, const float *q, size_t queries, size_t width, const float *packed, size_t rows,
                   size_t head_size, float scale, across *scores) {
    size_t sets = kc_ceil_div(queries, QUERIES), chunk_bytes = 2 * CHUNK * head_size * sizeof *packed;
    across *gathered = scores + CHUNK, *weighted = gathered + sets * head_size;
    running states[SETS];
    memset(gathered, 0, 2 * sets * head_size * sizeof *gathered);
    for (size_t set = 0, first = 0; set < sets; set++, first += QUERIES) {
        across *own = gathered + set * head_size;
        kc_transpose((float *)own, QUERIES, q + first * width, width, kc_min(QUERIES, queries - first), head_size);
        for (size_t at = 0; at < head_size; at++) EACH_PART own[at].part[v] = f_mul(own[at].part[v], f_splat(scale));
        EACH_PART states[set].largest.part[v] = f_splat(-__builtin_inff()), states[set].total.part[v] = f_splat(0);
    }
    for (size_t first = 0; first < rows; first += CHUNK, packed += 2 * CHUNK * head_size)
        for (size_t set = 0, keys = kc_min(CHUNK, rows - first); set < sets; set++) {
            const float *values = packed + keys * head_size;
            score(scores, packed, keys, gathered + set * head_size, head_size);
            weigh(scores, keys, &states[set], (const uint8_t *)values + set * (chunk_bytes / SETS), chunk_bytes / SETS);
            add_values(weighted + set * head_size, &states[set].kept, values, keys, scores, head_size);
        }
    for (size_t set = 0, first = 0; set < sets; set++, first += QUERIES) {
        across *own = weighted + set * head_size;
        for (size_t at = 0; at < head_size; at++)
            EACH_PART own[at].part[v] = f_div(own[at].part[v], states[set].total.part[v]);
        kc_transpose(y + first * width, width, (float *)own, QUERIES, head_size, kc_min(QUERIES, queries - first));
    }
}

/* The first stage copies each KV head to one run of `packed`: the keys of a chunk, then its values. */
void kc_full_attention(float *y, const float *q, const float *keys, const float *values, size_t rows, size_t width,
                       size_t kv_width, size_t head_size, float scale, void *packed, void *scratch, int stage,
                       kc_work *work) {
    size_t tiles = kc_ceil_div(rows, TILE_QUERIES);
    KC_FOR_TILES(tile, work, stage == 0 ? kc_ceil_div(rows, CHUNK) : width / head_size * tiles) {
        if (stage == 1) {
            size_t head = tile / tiles, row = tile % tiles * TILE_QUERIES, offset = row * width + head * head_size;
            const float *own = (float *)packed + head / (width / kv_width) * 2 * rows * head_size;
            size_t queries = kc_min(TILE_QUERIES, rows - row);
            attend(y + offset, q + offset, queries, width, own, rows, head_size, scale, scratch);
            continue;
        }
        size_t first = tile * CHUNK, count = kc_min(CHUNK, rows - first);
        for (size_t row = 0; row < count; row++)
            for (size_t column = 0; column < kv_width; column += head_size) {
                float *to = (float *)packed + 2 * (column * rows + first * head_size) + row * head_size;
                memcpy(to, keys + (first + row) * kv_width + column, head_size * sizeof *to);
                memcpy(to + count * head_size, values + (first + row) * kv_width + column, head_size * sizeof *to);
            }
    }
}
