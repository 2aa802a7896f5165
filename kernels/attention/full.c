/* Attention in which every row sees every row. A lane is a query, so the softmax needs no sum across lanes, and keys
 * and values are multiplied one element at a time, whatever the head's size. */
#include "vector/math.h"
#include "vector/stream.h"

enum { CHUNK = 96, ROWS = 6, VECTORS = KC_REGISTERS == 32 ? 4 : 2, QUERIES = VECTORS * KC_LANES };

/* One number for each query of a tile. */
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
        across line = *b;
        EACH_SUM sums[r][v] = f_fma(f_splat(a[(size_t)r * row_step]), line.part[v], sums[r][v]);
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

static void attend(float *y, const float *q, size_t queries, size_t width, const float *packed, size_t rows,
                   size_t head_size, float scale, across *scores) {
    across *gathered = scores + CHUNK, *weighted = gathered + head_size;
    memset(gathered, 0, 2 * head_size * sizeof *gathered);
    for (size_t query = 0; query < queries; query++)
        for (size_t at = 0; at < head_size; at++) ((float *)&gathered[at])[query] = q[query * width + at] * scale;
    running state;
    EACH_PART state.largest.part[v] = f_splat(-__builtin_inff()), state.total.part[v] = f_splat(0);
    for (size_t first = 0; first < rows; first += CHUNK, packed += 2 * CHUNK * head_size) {
        size_t keys = kc_min(CHUNK, rows - first);
        const float *values = packed + keys * head_size;
        product(keys, scores, NULL, packed, head_size, 1, gathered, head_size);
        weigh(scores, keys, &state, values, 2 * CHUNK * head_size * sizeof *packed);
        product(head_size, weighted, &state.kept, values, 1, head_size, scores, keys);
    }
    for (size_t at = 0; at < head_size; at++)
        EACH_PART weighted[at].part[v] = f_div(weighted[at].part[v], state.total.part[v]);
    for (size_t query = 0; query < queries; query++)
        for (size_t at = 0; at < head_size; at++) y[query * width + at] = ((float *)&weighted[at])[query];
}

/* The first stage copies each KV head to one run of `packed`: the keys of a chunk, then its values. */
void kc_full_attention(float *y, const float *q, const float *keys, const float *values, size_t rows, size_t width,
                       size_t kv_width, size_t head_size, float scale, void *packed, void *scratch, int stage,
                       kc_work *work) {
    size_t tiles = kc_ceil_div(rows, QUERIES);
    KC_FOR_TILES(tile, work, stage == 0 ? kc_ceil_div(rows, CHUNK) : width / head_size * tiles) {
        if (stage == 1) {
            size_t head = tile / tiles, row = tile % tiles * QUERIES, offset = row * width + head * head_size;
            const float *own = (float *)packed + head / (width / kv_width) * 2 * rows * head_size;
            attend(y + offset, q + offset, kc_min(QUERIES, rows - row), width, own, rows, head_size, scale, scratch);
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
