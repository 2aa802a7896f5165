/* Attention over packed examples, 64 queries against 64 keys at a time. Scores exist for one block of queries only.
 *
 * The first stage copies each head's keys and values into blocks, both as rows and transposed.
 *
 * The gradient of a key is one sum over a head's queries, so the backward pass has a tile for each head. Where that would
 * leave many threads idle, it goes over the scores twice: by blocks of queries, and then by blocks of keys. */
#include "linear/float_tile.h"
#include "vector/math.h"
#include "vector/transpose.h"

enum { BLOCK = 64 };

typedef struct {
    const float *q, *k, *v;
    const uint32_t *positions;
    size_t rows, width, kv_width, head_size, window;
    float scale, score_cap;
    const float *sinks; /* or NULL */
    float *shared;
} attention;

/* Each is a run of blocks for every head. The gradients are transposed, and have query heads. */
typedef enum { KEYS, KEYS_TRANSPOSED, VALUES, VALUES_TRANSPOSED, GRADIENTS } copy;

KC_INLINE size_t padded(const attention *a) { return kc_round_up(a->head_size, KC_PANEL); }
KC_INLINE size_t blocks(const attention *a) { return kc_ceil_div(a->rows, BLOCK); }
KC_INLINE size_t score_stride(const attention *a) { return blocks(a) * BLOCK + KC_PANEL; }
KC_INLINE size_t rows_in(const attention *a, size_t block) { return kc_min(BLOCK, a->rows - block * BLOCK); }

KC_INLINE float *block_of(const attention *a, copy kind, size_t head, size_t block) {
    return a->shared + ((kind * (a->kv_width / a->head_size) + head) * blocks(a) + block) * BLOCK * padded(a);
}

/* What the second pass needs of a query's whole line of scores. */
typedef struct {
    float largest, factor, mean;
} summary;

KC_INLINE summary *summaries_of(const attention *a, size_t head, size_t block) {
    return (summary *)block_of(a, GRADIENTS, 2 * a->width / a->head_size, 0) + head * a->rows + block * BLOCK;
}

KC_INLINE size_t first_visible(const attention *a, size_t row) {
    return kc_excess(row, kc_min(a->positions[row], a->window - 1));
}

static void multiply(const kc_product *product) { kc_multiply(KC_F32, KC_FETCH_NOTHING, product); }

/* In the block of their own keys, the first EARLY_ROWS queries see only the first half. */
enum { EARLY_ROWS = BLOCK / 2 / KC_PRODUCT_ROWS * KC_PRODUCT_ROWS };

/* `product` has a row for each query. `keys` points at its count of keys, be they columns or depths. */
static void multiply_visible(kc_product *product, size_t *keys, bool is_own_block) {
    if (is_own_block && product->rows > EARLY_ROWS) {
        size_t rows = product->rows;
        product->rows = EARLY_ROWS, *keys = BLOCK / 2;
        multiply(product);
        product->rows = rows - EARLY_ROWS, *keys = BLOCK;
        product->sums += EARLY_ROWS * product->sums_stride, product->a += EARLY_ROWS * product->a_stride;
    }
    multiply(product);
}

static void copy_blocks(const attention *a, kc_work *work) {
    KC_FOR_TILES(tile, work, a->kv_width / a->head_size * blocks(a)) {
        size_t head = tile / blocks(a), block = tile % blocks(a);
        for (copy kind = KEYS; kind <= VALUES; kind += VALUES) {
            const float *from = (kind == KEYS ? a->k : a->v) + block * BLOCK * a->kv_width + head * a->head_size;
            float *to = memset(block_of(a, kind, head, block), 0, BLOCK * padded(a) * sizeof *to);
            for (size_t row = 0; row < rows_in(a, block); row++)
                memcpy(to + row * padded(a), from + row * a->kv_width, a->head_size * sizeof *to);
            kc_transpose(block_of(a, kind + 1, head, block), BLOCK, to, padded(a), BLOCK, padded(a));
        }
    }
}

/* One head's block of queries, and the blocks of keys from `first` up to `end` that they are set against. */
typedef struct {
    size_t head, kv_head, block, rows, first, end;
    size_t offset; /* of its first element among the queries */
    summary *summaries; /* NULL in the forward pass */
    bool is_summarized; /* by the first pass */
} queries;

/* With all the keys that any of them sees. */
static queries queries_of(const attention *a, size_t head, size_t block) {
    size_t rows = rows_in(a, block), first = block;
    for (size_t row = 0; row < rows; row++) first = kc_min(first, first_visible(a, block * BLOCK + row) / BLOCK);
    size_t offset = block * BLOCK * a->width + head * a->head_size;
    return (queries){head, head / (a->width / a->kv_width), block, rows, first, block + 1, offset, NULL, false};
}

/* scores[query][key], for rows like the queries against a transposed copy. */
static void score(const attention *a, const queries *q, float *scores, const float *by, copy kind) {
    for (size_t block = q->first; block < q->end; block++) {
        kc_product product = {
            .sums = scores + block * BLOCK, .sums_stride = score_stride(a), .a = by + q->offset, .a_stride = a->width,
            .b = block_of(a, kind, q->kv_head, block), .b_stride = BLOCK,
            .rows = q->rows, .columns = BLOCK, .depth = a->head_size, .from_zero = true,
        };
        multiply_visible(&product, &product.columns, block == q->block);
    }
}

KC_INLINE size_t within_blocks(const queries *q, size_t key) { return kc_max(q->first * BLOCK, kc_min(key, q->end * BLOCK)); }

/* Runs the statement that follows for each query, which sees `count` of those keys from `first` on. */
#define FOR_QUERIES(a, q)                                                                             \
    for (size_t row = 0, first, count;                                                                \
         row < (q)->rows && (first = within_blocks(q, first_visible(a, (q)->block * BLOCK + row)),    \
                             count = within_blocks(q, (q)->block * BLOCK + row + 1) - first, true); row++)

static void hide_the_rest(const queries *q, float *line, size_t first, size_t count) {
    memset(line + q->first * BLOCK, 0, (first - q->first * BLOCK) * sizeof *line);
    memset(line + first + count, 0, (q->end * BLOCK - first - count) * sizeof *line);
}

/* What makes terms with this `total` shares, where the largest score is `largest`. */
static float share_factor(const attention *a, size_t head, float largest, float total) {
    if (!a->sinks) return 1 / total;
    float decay = f_first(kc_exp(kc_negated_magnitude(f_splat(largest - a->sinks[head]))));
    return largest < a->sinks[head] ? decay / (total * decay + 1) : 1 / (total + decay);
}

/* Turns products into scores in units of the cap, and leaves the slope of that in any `slopes`. */
static void cap_scores(const attention *a, float *scores, float *slopes, size_t count) {
    for (size_t at = 0; at < count; at += KC_LANES) {
        vf product = f_load(scores + at);
        vf held = f_add(kc_tanh(f_mul(product, f_splat(a->scale / a->score_cap))), f_mul(product, f_splat(0)));
        f_store(scores + at, held);
        if (slopes) f_store(slopes + at, f_sub(f_splat(1), f_mul(held, held)));
    }
}

/* A line has room for a vector past its end, so these loops run over, and hide_the_rest tidies up. */
static void softmax(const attention *a, const queries *q, float *shares, float *slopes) {
    score(a, q, shares, a->q, KEYS_TRANSPOSED);
    float unit = a->score_cap != 0 ? a->score_cap : a->scale;
    FOR_QUERIES(a, q) {
        float *line = shares + row * score_stride(a), *seen = line + first;
        if (a->score_cap != 0) cap_scores(a, seen, slopes ? slopes + (seen - shares) : NULL, count);
        summary *own = q->summaries ? &q->summaries[row] : &(summary){0};
        if (!q->is_summarized) own->largest = kc_largest(seen, count);
        vf largest = f_splat(own->largest);
        for (size_t at = 0; at < count; at += KC_LANES)
            f_store(seen + at, kc_exp(f_mul(f_sub(f_load(seen + at), largest), f_splat(unit))));
        if (!q->is_summarized) {
            memset(seen + count, 0, KC_SUM_LANES * sizeof *seen);
            float total = kc_sum(seen, kc_round_up(count, KC_SUM_LANES), false);
            own->factor = share_factor(a, q->head, own->largest * unit, total);
        }
        vf factor = f_splat(own->factor);
        for (size_t at = 0; at < count; at += KC_LANES) f_store(seen + at, f_mul(f_load(seen + at), factor));
        hide_the_rest(q, line, first, count);
    }
}

/* out = shares times a copy's rows. Hidden keys have a share of zero, which can change only the sign of a zero. */
static void mix(const attention *a, const queries *q, float *out, size_t stride, const float *shares, copy kind,
                float *sums) {
    for (size_t block = q->first; block < q->end; block++) {
        kc_product product = {
            .sums = sums, .sums_stride = padded(a), .a = shares + block * BLOCK, .a_stride = score_stride(a),
            .b = block_of(a, kind, q->kv_head, block), .b_stride = padded(a),
            .rows = q->rows, .columns = padded(a), .depth = BLOCK, .from_zero = block == q->first,
        };
        multiply_visible(&product, &product.depth, block == q->block);
    }
    out += q->block * BLOCK * stride + q->head * a->head_size;
    for (size_t row = 0; row < q->rows; row++)
        KC_FOR_VECTORS(a->head_size)
            KC_STORE(out + row * stride, f_add(f_load(sums + row * padded(a) + at), f_splat(0)));
}

void kc_packed_attention(float *y, const float *q, const float *k, const float *v, const uint32_t *positions,
                         const float *sinks, size_t rows, size_t width, size_t kv_width, size_t head_size, float scale,
                         size_t window, float score_cap, void *scratch, void *shared, int stage, kc_work *work) {
    const attention *a =
        &(attention){q, k, v, positions, rows, width, kv_width, head_size, window, scale, score_cap, sinks, shared};
    if (stage == 0) {
        copy_blocks(a, work);
        return;
    }
    float *shares = scratch, *sums = shares + BLOCK * score_stride(a);
    KC_FOR_TILES(tile, work, width / head_size * blocks(a)) {
        queries own = queries_of(a, tile / blocks(a), tile % blocks(a));
        softmax(a, &own, shares, NULL);
        mix(a, &own, y, width, shares, VALUES, sums);
    }
}

/* Adds the transpose of rows like the queries, times `shares`, to one of the gradients. */
static void spread(const attention *a, const queries *q, size_t gradient, const float *by, const float *shares,
                   float *transposed) {
    kc_transpose(transposed, BLOCK, by + q->offset, a->width, q->rows, a->head_size);
    for (size_t block = q->first; block < q->end; block++)
        multiply(&(kc_product){
            .sums = block_of(a, GRADIENTS, gradient, block), .sums_stride = BLOCK, .a = transposed, .a_stride = BLOCK,
            .b = shares + block * BLOCK, .b_stride = score_stride(a),
            .rows = a->head_size, .columns = BLOCK, .depth = q->rows, .from_zero = block == q->block,
        });
}

/* Writes the queries' gradients unless `out` is NULL, and adds to those of the keys and values if it `spreads`. */
static void differentiate(const attention *a, queries *q, float *out, bool spreads, const float *dy, float *scratch) {
    q->summaries = summaries_of(a, q->head, q->block);
    float *shares = scratch, *pulls = shares + BLOCK * score_stride(a), *slopes = pulls + BLOCK * score_stride(a);
    float *small = slopes + BLOCK * score_stride(a);
    softmax(a, q, shares, slopes);
    score(a, q, pulls, dy, VALUES_TRANSPOSED);
    FOR_QUERIES(a, q) {
        float *line = pulls + row * score_stride(a), *seen = line + first;
        const float *own = shares + row * score_stride(a) + first;
        if (!q->is_summarized) {
            memset(seen + count, 0, KC_SUM_LANES * sizeof *seen);
            q->summaries[row].mean = kc_dot(own, seen, kc_round_up(count, KC_SUM_LANES));
        }
        vf mean = f_splat(q->summaries[row].mean);
        for (size_t at = 0; at < count; at += KC_LANES)
            f_store(seen + at, f_mul(f_mul(f_load(own + at), f_sub(f_load(seen + at), mean)), f_splat(a->scale)));
        for (size_t at = 0; a->score_cap != 0 && at < count; at += KC_LANES)
            f_store(seen + at, f_mul(f_load(seen + at), f_load(slopes + (seen - pulls) + at)));
        hide_the_rest(q, line, first, count);
    }
    if (out) mix(a, q, out, a->width + 2 * a->kv_width, pulls, KEYS, small);
    if (!spreads) return;
    spread(a, q, 2 * q->head, a->q, pulls, small);
    spread(a, q, 2 * q->head + 1, dy, shares, small);
}

/* The second pass takes about half as long again. */
static bool takes_two_passes(const attention *a, const kc_work *work) {
    size_t heads = a->width / a->head_size;
    return blocks(a) > 1 && 2 * kc_round_up(heads, kc_threads(work)) > 3 * heads;
}

static void pass_by_queries(const attention *a, float *out, const float *dy, float *scratch, kc_work *work) {
    bool is_only_pass = !takes_two_passes(a, work);
    size_t pieces = is_only_pass ? 1 : blocks(a);
    KC_FOR_TILES(tile, work, a->width / a->head_size * pieces)
        for (size_t block = tile % pieces; block < blocks(a); block += pieces) {
            /* In two passes, the longest tiles come first. */
            queries own = queries_of(a, tile / pieces, is_only_pass ? block : blocks(a) - 1 - block);
            differentiate(a, &own, out, is_only_pass, dy, scratch);
        }
}

static void pass_by_keys(const attention *a, const float *dy, float *scratch, kc_work *work) {
    KC_FOR_TILES(tile, work, takes_two_passes(a, work) ? a->width / a->head_size * blocks(a) : 0)
        for (size_t keys = tile % blocks(a), block = keys; block < blocks(a); block++) {
            queries own = queries_of(a, tile / blocks(a), block);
            if (own.first > keys) continue;
            own.first = keys;
            own.end = keys + 1;
            own.is_summarized = true;
            differentiate(a, &own, NULL, true, dy, scratch);
        }
}

static void sum_heads(const attention *a, float *out, float *sums, kc_work *work) {
    size_t sharing = a->width / a->kv_width, stride = a->width + 2 * a->kv_width;
    KC_FOR_TILES(tile, work, 2 * a->kv_width / a->head_size * blocks(a)) {
        size_t which = tile % 2, block = tile / 2 % blocks(a), kv_head = tile / 2 / blocks(a);
        memset(sums, 0, a->head_size * BLOCK * sizeof *sums);
        for (size_t head = kv_head * sharing; head < (kv_head + 1) * sharing; head++) {
            const float *own = block_of(a, GRADIENTS, 2 * head + which, block);
            KC_FOR_VECTORS(a->head_size * BLOCK) f_store(sums + at, f_add(f_load(sums + at), f_load(own + at)));
        }
        float *to = out + block * BLOCK * stride + a->width + which * a->kv_width + kv_head * a->head_size;
        kc_transpose(to, stride, sums, BLOCK, a->head_size, rows_in(a, block));
    }
}

void kc_packed_attention_gradient(float *out, const float *q, const float *k, const float *v, const uint32_t *positions,
                                  const float *dy, const float *sinks, size_t rows, size_t width, size_t kv_width,
                                  size_t head_size, float scale, size_t window, float score_cap, void *scratch,
                                  void *shared, int stage, kc_work *work) {
    const attention *a =
        &(attention){q, k, v, positions, rows, width, kv_width, head_size, window, scale, score_cap, sinks, shared};
    if (stage == 0) copy_blocks(a, work);
    else if (stage == 1) pass_by_queries(a, out, dy, scratch, work);
    else if (stage == 2) pass_by_keys(a, dy, scratch, work);
    else sum_heads(a, out, scratch, work);
}
