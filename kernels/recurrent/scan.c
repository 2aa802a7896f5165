/* The gated delta rule and the selective scan. A lane is one column of a head's matrix, which no other column affects,
 * so a tile is a head or a piece of one, and strips of its columns go through the tokens one after another. */
#include <math.h>

#include "layout/journal.h"
#include "partition.h"
#include "recurrent/pieces.h"
#include "vector/math.h"
#include "vector/stream.h"

enum { MOST_VECTORS = 4, BLOCK_ROWS = 64, FLUSH_PERIOD = 16, FEWEST_TO_COPY = 4 };

typedef struct {
    float *y;
    const float *queries, *keys, *values, *steps, *step_bias, *rates;
    const float *strengths, *skips; /* one of the two */
    size_t heads, key_width, key_size, value_size;
    float epsilon;
    bool tiled;
} scan;

/* What some rows of one head share among their strips. The maps' scratch size counts on this. */
typedef struct {
    _Alignas(64) float decays[BLOCK_ROWS], gains[BLOCK_ROWS];
    float floats[]; /* each row's query and key, then a strip of the matrix for each row of the journal */
} block;

KC_INLINE void copy_scaled(float *to, const float *from, size_t count, float factor) {
    for (size_t at = 0; at < count; at += KC_LANES) f_store(to + at, f_mul(f_load(from + at), f_splat(factor)));
}

KC_INLINE void prepare(bool delta, const scan *scan, block *block, size_t head, size_t first, size_t count) {
    size_t size = scan->key_size, key_heads = scan->key_width / size;
    size_t key_head = scan->tiled ? head % key_heads : head / (scan->heads / key_heads);
    for (size_t i = 0; i < kc_round_up(count, KC_LANES); i++) {
        size_t at = (first + kc_min(i, count - 1)) * scan->heads + head;
        block->decays[i] = scan->steps[at] + scan->step_bias[head];
        block->gains[i] = delta ? scan->strengths[at] : 0;
    }
    for (size_t i = 0; i < count; i += KC_LANES) {
        vf step = kc_softplus(f_load(block->decays + i));
        f_store(block->decays + i, kc_exp(kc_negated_magnitude(f_mul(f_splat(scan->rates[head]), step))));
        f_store(block->gains + i, delta ? kc_sigmoid(f_load(block->gains + i)) : step);
    }
    for (size_t i = 0; i < 2 * count; i++) {
        const float *from = (i % 2 ? scan->keys : scan->queries) + (first + i / 2) * scan->key_width + key_head * size;
        float times = i % 2 ? 1 : 1 / sqrtf((float)size);
        copy_scaled(block->floats + i * size, from, size,
                    delta ? times / sqrtf(kc_sum(from, size, true) + scan->epsilon) : 1);
    }
}

#define EACH_VECTOR KC_UNROLL for (int v = 0; v < vectors; v++)

/* Some columns of a matrix, with lines that lie `stride` apart. */
typedef struct {
    float *lines;
    size_t stride;
} strip;

/* One token takes a strip `from` one state `to` the next. `offset` is that of its values and results. Its update goes to
 * `noted`, unless that is NULL. */
KC_INLINE void advance(bool delta, int vectors, const scan *scan, const block *block, size_t row, size_t head, strip from,
                       strip to, size_t offset, float *noted) {
    size_t size = scan->key_size;
    const float *query = block->floats + 2 * row * size, *key = query + size;
    vf decay = f_splat(block->decays[row]), updates[MOST_VECTORS], sums[MOST_VECTORS];
    EACH_VECTOR sums[v] = f_splat(0), updates[v] = f_load(scan->values + offset + v * KC_LANES);
    for (size_t i = 0; delta && i < size; i++)
        EACH_VECTOR sums[v] = f_fma(f_splat(key[i]), f_load(from.lines + i * from.stride + v * KC_LANES), sums[v]);
    EACH_VECTOR {
        if (delta) updates[v] = f_fma(sums[v], f_splat(-block->decays[row]), updates[v]);
        updates[v] = f_mul(updates[v], f_splat(block->gains[row]));
        if (noted) f_store(noted + v * KC_LANES, updates[v]);
        sums[v] = f_splat(0);
    }
    for (size_t i = 0; i < size; i++) {
        vf along = f_splat(key[i]), reading = f_splat(query[i]);
        EACH_VECTOR {
            vf held = f_fma(along, updates[v], f_mul(f_load(from.lines + i * from.stride + v * KC_LANES), decay));
            f_store(to.lines + i * to.stride + v * KC_LANES, held);
            sums[v] = f_fma(reading, held, sums[v]);
        }
    }
    EACH_VECTOR {
        size_t at = offset + v * KC_LANES;
        f_store(scan->y + at, delta ? sums[v] : f_fma(f_load(scan->values + at), f_splat(scan->skips[head]), sums[v]));
    }
}

KC_INLINE void flush_after(size_t token, strip strip, size_t lines, size_t width) {
    for (size_t i = 0; (token + 1) % FLUSH_PERIOD == 0 && i < lines; i++)
        for (float *at = strip.lines + i * strip.stride; at < strip.lines + i * strip.stride + width; at += KC_LANES)
            f_store(at, kc_flushed(f_load(at)));
}

KC_INLINE size_t offset_of(const scan *scan, const kc_segment *segment, size_t row, size_t head, size_t column) {
    return ((segment->first_row + row) * scan->heads + head) * scan->value_size + column;
}

KC_INLINE strip spare_strip(const scan *scan, block *block, size_t index, size_t width) {
    return (strip){block->floats + (2 * BLOCK_ROWS + index * width) * scan->key_size, width};
}

KC_INLINE void copy_strip(strip to, strip from, size_t lines, size_t width) {
    for (size_t i = 0; i < lines; i++)
        memcpy(to.lines + i * to.stride, from.lines + i * from.stride, width * sizeof(float));
}

/* A strip that many tokens pass over is copied, as its own lines would share cache sets. */
KC_INLINE void run_strip(bool delta, int vectors, const scan *scan, block *block, const kc_segment *segment,
                         size_t head, float *matrix, size_t column, size_t first, size_t count) {
    size_t size = scan->key_size, width = (size_t)vectors * KC_LANES, wide = scan->value_size;
    bool copies = count >= FEWEST_TO_COPY && width < wide;
    strip home = {matrix + column, wide}, own = copies ? spare_strip(scan, block, 0, width) : home;
    if (copies) copy_strip(own, home, size, width);
    for (size_t row = 0; row < count; row++) {
        size_t offset = offset_of(scan, segment, first + row, head, column);
        EACH_VECTOR kc_prefetch_near(scan->values, (offset + 2 * scan->heads * wide + v * KC_LANES) * sizeof(float));
        advance(delta, vectors, scan, block, row, head, own, own, offset, NULL);
        flush_after(segment->start + first + row, own, size, width);
    }
    if (copies) copy_strip(home, own, size, width);
}

/* A row's update, then its key and its decay. */
KC_INLINE float *entry_of(const scan *scan, float *state, size_t head, size_t row) {
    return kc_journal_entry(state, scan->heads, scan->key_size, scan->value_size, head, row);
}

/* Each drafted row goes on from its parent's copy of the strip, so the state stays as it is. */
KC_INLINE void draft_strip(bool delta, int vectors, const scan *scan, block *block, const kc_segment *segment,
                           float *state, size_t head, size_t column) {
    size_t size = scan->key_size, width = (size_t)vectors * KC_LANES, sure = kc_sure_rows(segment);
    for (size_t row = 0; row < segment->drafted; row++) {
        uint32_t ancestors = segment->paths[row] ^ 1u << row;
        strip from = {state + head * size * scan->value_size + column, scan->value_size};
        if (ancestors) from = spare_strip(scan, block, (size_t)(31 - __builtin_clz(ancestors)), width);
        strip to = spare_strip(scan, block, row, width);
        size_t offset = offset_of(scan, segment, sure + row, head, column);
        advance(delta, vectors, scan, block, row, head, from, to, offset, entry_of(scan, state, head, row) + column);
        flush_after(kc_token_of(segment, sure + row), to, size, width);
    }
}

static void replay(const scan *scan, const kc_segment *segment, float *state, kc_head_piece piece) {
    size_t size = scan->key_size, wide = scan->value_size, head = piece.head;
    float *matrix = state + head * size * wide;
    for (uint32_t accepted = segment->accepted; accepted;) {
        size_t token = segment->start - (size_t)__builtin_popcount(accepted);
        const float *update = entry_of(scan, state, head, kc_pop_row(&accepted)), *key = update + wide;
        vf decay = f_splat(key[size]);
        for (size_t i = 0; i < size; i++) {
            vf along = f_splat(key[i]);
            for (size_t at = piece.first; at < piece.end; at += KC_LANES)
                f_store(matrix + i * wide + at,
                        f_fma(along, f_load(update + at), f_mul(f_load(matrix + i * wide + at), decay)));
        }
        flush_after(token, (strip){matrix + piece.first, wide}, size, piece.end - piece.first);
    }
}

/* Declares `vectors` and `column` for each strip of a piece, the widest first. */
#define EACH_STRIP(piece)                                             \
    size_t column = (piece).first;                                    \
    KC_UNROLL for (int vectors = MOST_VECTORS; vectors; vectors /= 2) \
        for (; column + (size_t)vectors * KC_LANES <= (piece).end; column += (size_t)vectors * KC_LANES)

KC_INLINE void run_draft(bool delta, const scan *scan, block *block, const kc_segment *segment, float *state,
                         kc_head_piece piece) {
    size_t size = scan->key_size, head = piece.head;
    prepare(delta, scan, block, head, segment->first_row + kc_sure_rows(segment), segment->drafted);
    for (size_t row = 0; row < segment->drafted; row++) {
        float *key = entry_of(scan, state, head, row) + scan->value_size;
        memcpy(key, block->floats + (2 * row + 1) * size, size * sizeof *key);
        key[size] = block->decays[row];
    }
    EACH_STRIP(piece) draft_strip(delta, vectors, scan, block, segment, state, head, column);
}

KC_INLINE void run_piece(bool delta, const scan *scan, block *block, const kc_segment *segment, float *state,
                         kc_head_piece piece, kc_work *work) {
    size_t size = scan->key_size, wide = scan->value_size, head = piece.head, sure = kc_sure_rows(segment);
    float *matrix = state + head * size * wide;
    for (size_t i = 0; !segment->start && i < size; i++)
        memset(matrix + i * wide + piece.first, 0, (piece.end - piece.first) * sizeof *matrix);
    if (segment->start && piece.end - piece.first == wide)
        kc_fetch_all((const uint8_t *)matrix, size * wide * sizeof *matrix, work);
    replay(scan, segment, state, piece);
    for (size_t first = 0; first < sure; first += BLOCK_ROWS) {
        size_t count = kc_min(BLOCK_ROWS, sure - first);
        prepare(delta, scan, block, head, segment->first_row + first, count);
        EACH_STRIP(piece) run_strip(delta, vectors, scan, block, segment, head, matrix, column, first, count);
    }
    if (segment->drafted) run_draft(delta, scan, block, segment, state, piece);
    kc_wrote(work, segment->rows, head * wide + piece.first, head * wide + piece.end);
}

KC_INLINE void run(bool delta, const scan *scan, kc_state declared, kc_segments segments, block *block, kc_work *work) {
    for (const kc_segment *segment = segments.items; segment < segments.items + segments.count; segment++) {
        /* A draft writes over the keys in the journal, which every piece of the head would replay. */
        size_t pieces = segment->drafted ? 1 : kc_pieces_of_head(scan->heads * segments.count, scan->value_size, work);
        KC_FOR_TILES(tile, work, scan->heads * pieces)
            run_piece(delta, scan, block, segment, kc_state_of(segment, declared),
                      kc_piece_at(tile, pieces, scan->value_size), work);
    }
}

void kc_gated_delta(float *y, const float *queries, const float *keys, const float *values, const float *steps,
                    const float *step_bias, const float *rates, const float *strengths, kc_state state,
                    kc_segments segments, size_t heads, size_t key_width, size_t key_size, size_t value_size,
                    float epsilon, bool tiled, void *scratch, kc_work *work) {
    scan scan = {y, queries, keys, values, steps, step_bias, rates, strengths, NULL,
                 heads, key_width, key_size, value_size, epsilon, tiled};
    run(true, &scan, state, segments, scratch, work);
}

void kc_selective_scan(float *y, const float *queries, const float *keys, const float *values, const float *steps,
                       const float *step_bias, const float *rates, const float *skips, kc_state state,
                       kc_segments segments, size_t heads, size_t key_width, size_t key_size, size_t value_size,
                       void *scratch, kc_work *work) {
    scan scan = {y, queries, keys, values, steps, step_bias, rates, NULL, skips,
                 heads, key_width, key_size, value_size, 0, false};
    run(false, &scan, state, segments, scratch, work);
}
