/* The gated delta rule and the selective scan. A lane is one column of a head's matrix, which no other column affects,
 * so a tile is a head, and strips of its columns go through the tokens one after another. */
#include <math.h>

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
    float floats[]; /* each row's query and key, then a strip of the matrix */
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

/* One token on a strip whose lines lie `stride` apart. `offset` is that of its values and results. */
KC_INLINE void advance(bool delta, int vectors, const scan *scan, const block *block, size_t row, size_t head,
                       float *strip, size_t stride, size_t offset) {
    size_t size = scan->key_size;
    const float *query = block->floats + 2 * row * size, *key = query + size;
    vf decay = f_splat(block->decays[row]), updates[MOST_VECTORS], sums[MOST_VECTORS];
    EACH_VECTOR sums[v] = f_splat(0), updates[v] = f_load(scan->values + offset + v * KC_LANES);
    for (size_t i = 0; delta && i < size; i++)
        EACH_VECTOR sums[v] = f_fma(f_splat(key[i]), f_load(strip + i * stride + v * KC_LANES), sums[v]);
    EACH_VECTOR {
        if (delta) updates[v] = f_fma(sums[v], f_splat(-block->decays[row]), updates[v]);
        updates[v] = f_mul(updates[v], f_splat(block->gains[row]));
        sums[v] = f_splat(0);
    }
    for (size_t i = 0; i < size; i++) {
        vf along = f_splat(key[i]), reading = f_splat(query[i]);
        EACH_VECTOR {
            vf held = f_fma(along, updates[v], f_mul(f_load(strip + i * stride + v * KC_LANES), decay));
            f_store(strip + i * stride + v * KC_LANES, held);
            sums[v] = f_fma(reading, held, sums[v]);
        }
    }
    EACH_VECTOR {
        size_t at = offset + v * KC_LANES;
        f_store(scan->y + at, delta ? sums[v] : f_fma(f_load(scan->values + at), f_splat(scan->skips[head]), sums[v]));
    }
}

KC_INLINE void flush(float *strip, size_t lines, size_t stride, int vectors) {
    for (float *line = strip; line < strip + lines * stride; line += stride)
        EACH_VECTOR f_store(line + v * KC_LANES, kc_flushed(f_load(line + v * KC_LANES)));
}

/* A strip that many tokens pass over is copied, as its own lines would share cache sets. */
KC_INLINE void run_strip(bool delta, int vectors, const scan *scan, block *block, const kc_segment *segment,
                         size_t head, float *matrix, size_t column, size_t first, size_t count) {
    size_t size = scan->key_size, width = (size_t)vectors * KC_LANES, wide = scan->value_size;
    bool copies = count >= FEWEST_TO_COPY && width < wide;
    float *strip = copies ? block->floats + 2 * BLOCK_ROWS * size : matrix + column;
    for (size_t i = 0; copies && i < size; i++)
        memcpy(strip + i * width, matrix + i * wide + column, width * sizeof *strip);
    for (size_t row = 0; row < count; row++) {
        size_t offset = ((segment->first_row + first + row) * scan->heads + head) * wide + column;
        EACH_VECTOR kc_prefetch_near(scan->values, (offset + 2 * scan->heads * wide + v * KC_LANES) * sizeof(float));
        advance(delta, vectors, scan, block, row, head, strip, copies ? width : wide, offset);
        if ((segment->start + first + row + 1) % FLUSH_PERIOD == 0) flush(strip, size, copies ? width : wide, vectors);
    }
    for (size_t i = 0; copies && i < size; i++)
        memcpy(matrix + i * wide + column, strip + i * width, width * sizeof *strip);
}

KC_INLINE void run(bool delta, const scan *scan, kc_state state, kc_segments segments, block *block, kc_work *work) {
    size_t elements = scan->key_size * scan->value_size;
    for (const kc_segment *segment = segments.items; segment < segments.items + segments.count; segment++)
        KC_FOR_TILES(head, work, scan->heads) {
            float *matrix = (float *)kc_state_of(segment, state) + head * elements;
            if (!segment->start) memset(matrix, 0, elements * sizeof *matrix);
            else kc_fetch_all((const uint8_t *)matrix, elements * sizeof *matrix, work);
            for (size_t first = 0; first < segment->rows; first += BLOCK_ROWS) {
                size_t count = kc_min(BLOCK_ROWS, segment->rows - first), column = 0;
                prepare(delta, scan, block, head, segment->first_row + first, count);
                KC_UNROLL for (int vectors = MOST_VECTORS; vectors; vectors /= 2) {
                    for (size_t width = (size_t)vectors * KC_LANES; column + width <= scan->value_size; column += width)
                        run_strip(delta, vectors, scan, block, segment, head, matrix, column, first, count);
                }
            }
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
