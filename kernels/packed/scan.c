/* A head's matrix has a line for each element of a key, padded with zeros to whole sums of 16.
 * The backward pass keeps the matrix every 16 tokens, and computes those between again. Its tiles are heads, or
 * runs of a head's tokens; a second stage sums the gradients of the heads that share a query and a key, in order. */
#include <math.h>

#include "recurrent/pieces.h"
#include "vector/math.h"

enum { STRETCH = 16, MOST_RUNS = 8 };

typedef struct {
    const float *queries, *keys, *values, *gains, *decays, *skips;
    const uint32_t *positions;
    size_t rows, key_width, width, heads, key_size;
    bool corrects, tiled;
    size_t first_column, columns; /* the part of a head's matrix that is at hand */
} scan;

KC_INLINE size_t value_size(const scan *s) { return s->width / s->heads; }
KC_INLINE size_t line_size(const scan *s) { return kc_round_up(s->columns, KC_SUM_LANES); }
KC_INLINE size_t matrix_size(const scan *s) { return s->key_size * line_size(s); }

KC_INLINE size_t key_head_of(const scan *s, size_t head) {
    size_t key_heads = s->key_width / s->key_size;
    return s->tiled ? head % key_heads : head / (s->heads / key_heads);
}

typedef struct {
    const float *query, *key, *value;
    float gain, kept;
} token;

KC_INLINE token token_at(const scan *s, size_t head, size_t row) {
    size_t key = row * s->key_width + key_head_of(s, head) * s->key_size, number = row * s->heads + head;
    float kept = s->positions[row] ? f_first(kc_exp(f_splat(-fabsf(s->decays[number])))) : 0;
    const float *value = s->values + number * value_size(s) + s->first_column;
    return (token){s->queries + key, s->keys + key, value, s->gains[number], kept};
}

#define FOR_LINE(s) for (size_t at = 0, end = line_size(s); at < end; at += KC_LANES)

static void pad(const scan *s, float *line, const float *values) {
    memcpy(memset(line, 0, line_size(s) * sizeof *line), values, s->columns * sizeof *line);
}

static void scaled(const scan *s, float *to, const float *from, float factor) {
    FOR_LINE(s) f_store(to + at, f_mul(f_load(from + at), f_splat(factor)));
}

static void fade(const scan *s, float *to, const float *from, float kept) {
    KC_FOR_VECTORS(matrix_size(s)) f_store(to + at, kc_flushed(f_mul(f_load(from + at), f_splat(kept))));
}

static void recall(const scan *s, float *sums, const float *matrix, const float *by) {
    memset(sums, 0, line_size(s) * sizeof *sums);
    for (size_t i = 0; i < s->key_size; i++, matrix += line_size(s))
        FOR_LINE(s) f_store(sums + at, f_fma(f_splat(by[i]), f_load(matrix + at), f_load(sums + at)));
}

static void add_outer(const scan *s, float *to, const float *from, const float *down, const float *across) {
    for (size_t i = 0; i < s->key_size; i++, to += line_size(s), from += line_size(s))
        FOR_LINE(s) f_store(to + at, f_fma(f_splat(down[i]), f_load(across + at), f_load(from + at)));
}

/* `decayed` may be the matrix itself. */
static void advance(const scan *s, token t, float *matrix, float *decayed, float *surprise, float *update) {
    fade(s, decayed, matrix, t.kept);
    pad(s, surprise, t.value);
    if (s->corrects) {
        recall(s, update, decayed, t.key);
        FOR_LINE(s) f_store(surprise + at, f_sub(f_load(surprise + at), f_load(update + at)));
    }
    scaled(s, update, surprise, t.gain);
    add_outer(s, matrix, decayed, t.key, update);
}

#define OPERANDS                                                                                              \
    const float *queries, const float *keys, const float *values, const float *gains, const float *decays,    \
        const float *skips, const uint32_t *positions, size_t rows, size_t key_width, size_t width,           \
        size_t heads, size_t key_size, bool corrects, bool tiled
#define SCAN                                                                                                  \
    &(scan){queries, keys, values, gains, decays, skips, positions, rows, key_width, width, heads, key_size,  \
            corrects, tiled, 0, width / heads}

void kc_packed_scan(float *y, OPERANDS, void *scratch, kc_work *work) {
    scan *s = SCAN;
    size_t pieces = kc_pieces_of_head(heads, value_size(s), work);
    KC_FOR_TILES(tile, work, heads * pieces) {
        kc_head_piece piece = kc_piece_at(tile, pieces, value_size(s));
        size_t head = piece.head;
        s->first_column = piece.first;
        s->columns = piece.end - piece.first;
        float *matrix = scratch, *read = matrix + matrix_size(s), *update = read + line_size(s);
        memset(matrix, 0, matrix_size(s) * sizeof *matrix);
        for (size_t row = 0; row < rows; row++) {
            token t = token_at(s, head, row);
            advance(s, t, matrix, matrix, read, update);
            recall(s, read, matrix, t.query);
            float *out = y + (row * heads + head) * value_size(s) + piece.first;
            KC_FOR_VECTORS(s->columns)
                KC_STORE(out, f_fma(KC_LOAD(t.value), f_splat(skips[head]), f_load(read + at)));
        }
    }
}

/* What the forward pass leaves of one token: a matrix and two lines. */
typedef struct {
    float *decayed, *surprise, *update;
} trace;

KC_INLINE trace trace_at(const scan *s, float *traces, size_t row) {
    float *own = traces + row % STRETCH * (matrix_size(s) + 2 * line_size(s));
    return (trace){own, own + matrix_size(s), own + matrix_size(s) + line_size(s)};
}

/* What the backward pass writes. */
typedef struct {
    float *out;
    size_t stride;
    float *terms;
} gradients;

/* What a head adds to the gradient of a token's query, and one or two terms for that of its key. */
KC_INLINE float *terms_at(const scan *s, const gradients *to, size_t head, size_t row) {
    return to->terms + (head * s->rows + row) * (s->corrects ? 3 : 2) * s->key_size;
}

/* `pull` is the gradient of the matrix after the token, and becomes that of the one before it. Without a trace of what
 * the token `left`, nothing else is computed. */
static void retreat(const scan *s, size_t head, size_t row, const trace *left, float *pull, const gradients *to,
                    const float *all_dy, float *spare) {
    size_t size = line_size(s);
    token t = token_at(s, head, row);
    float *updated = spare, *dy = updated + matrix_size(s), *d_update = dy + size, *d_recalled = d_update + size;
    pad(s, dy, all_dy + (row * s->heads + head) * value_size(s));
    add_outer(s, pull, pull, t.query, dy);
    if (left || s->corrects) {
        recall(s, d_update, pull, t.key);
        scaled(s, d_recalled, d_update, -t.gain);
    }
    if (left) {
        float *terms = terms_at(s, to, head, row);
        add_outer(s, updated, left->decayed, t.key, left->update);
        for (size_t i = 0; i < s->key_size; i++) {
            terms[i] = kc_dot(updated + i * size, dy, size);
            terms[s->key_size + i] = kc_dot(pull + i * size, left->update, size);
            if (s->corrects) terms[2 * s->key_size + i] = kc_dot(left->decayed + i * size, d_recalled, size);
        }
    }
    if (s->corrects) add_outer(s, pull, pull, t.key, d_recalled);
    if (left) {
        float *d_values = to->out + row * to->stride + 2 * s->key_width, *numbers = d_values + s->width;
        float d_decay = 0;
        for (size_t i = 0; i < s->key_size; i++) d_decay += kc_dot(pull + i * size, left->decayed + i * size, size);
        KC_FOR_VECTORS(value_size(s)) {
            vf d_surprise = f_mul(f_load(d_update + at), f_splat(t.gain));
            KC_STORE(d_values + head * value_size(s), f_fma(f_load(dy + at), f_splat(s->skips[head]), d_surprise));
        }
        numbers[head] = kc_dot(d_update, left->surprise, size);
        numbers[s->heads + head] = s->decays[row * s->heads + head] > 0 ? -d_decay : d_decay;
        numbers[2 * s->heads + head] = kc_dot(dy, t.value, value_size(s));
    }
    fade(s, pull, pull, t.kept);
}

/* The stretches from `first` up to `end`. The tokens before and after them are only passed over, which is far cheaper. */
static void differentiate(const scan *s, size_t head, size_t first, size_t end, const gradients *to, const float *dy,
                          float *scratch) {
    size_t size = matrix_size(s);
    float *pull = scratch, *spare = pull + size, *traces = spare + size + 3 * line_size(s);
    float *kept = traces + STRETCH * (size + 2 * line_size(s));
    memset(pull, 0, size * sizeof *pull);
    memset(kept, 0, size * sizeof *kept);
    for (size_t row = 0; row + STRETCH < end * STRETCH; row++) {
        float *matrix = kept + kc_excess(row / STRETCH + 1, first) * size;
        if (row % STRETCH == 0 && matrix != kept) memcpy(matrix, matrix - size, size * sizeof *matrix);
        advance(s, token_at(s, head, row), matrix, matrix, spare, spare + line_size(s));
    }
    for (size_t row = s->rows; row-- > end * STRETCH;) retreat(s, head, row, NULL, pull, to, dy, spare);
    for (size_t stretch = end; stretch-- > first;) {
        size_t first_row = stretch * STRETCH, end_row = kc_min(s->rows, first_row + STRETCH);
        float *matrix = kept + (stretch - first) * size;
        for (size_t row = first_row; row < end_row; row++) {
            trace left = trace_at(s, traces, row);
            advance(s, token_at(s, head, row), matrix, left.decayed, left.surprise, left.update);
        }
        for (size_t row = end_row; row-- > first_row;) {
            trace left = trace_at(s, traces, row);
            retreat(s, head, row, &left, pull, to, dy, spare);
        }
    }
}

static void sum_heads(const scan *s, size_t row, const gradients *to) {
    float *d_queries = memset(to->out + row * to->stride, 0, 2 * s->key_width * sizeof *d_queries);
    for (size_t head = 0; head < s->heads; head++)
        for (size_t term = 0; term < (s->corrects ? 3 : 2); term++) {
            float *sum = d_queries + (term ? s->key_width : 0) + key_head_of(s, head) * s->key_size;
            const float *own = terms_at(s, to, head, row) + term * s->key_size;
            KC_FOR_VECTORS(s->key_size) KC_STORE(sum, f_add(KC_LOAD(sum), KC_LOAD(own)));
        }
}

void kc_packed_scan_gradient(float *out, const float *dy, OPERANDS, void *scratch, void *shared, int stage,
                             kc_work *work) {
    const scan *s = SCAN;
    const gradients *to = &(gradients){out, 2 * key_width + width + 3 * heads, shared};
    if (stage == 1) {
        KC_FOR_TILES(row, work, rows) sum_heads(s, row, to);
        return;
    }
    size_t stretches = kc_ceil_div(rows, STRETCH);
    size_t runs = kc_min(kc_max(1, kc_min(kc_threads(work) / heads, MOST_RUNS)), stretches);
    KC_FOR_TILES(tile, work, heads * runs) {
        size_t run = tile % runs;
        differentiate(s, tile / runs, stretches * run / runs, stretches * (run + 1) / runs, to, dy, scratch);
    }
}
