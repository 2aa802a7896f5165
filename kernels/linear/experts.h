/* The product with experts in one weight format, from the including file's strips and rows. */
#include "linear/expert_batches.h"

/* For each thread. One row's tiles all take as long, so few will do, and the longer runs are read faster. */
enum { EXPERT_TILES = 32, ONE_ROW_TILES = 4 };

typedef struct {
    size_t rows, width, slots, experts, columns, depth;
} expert_shape;

#ifdef KC_QUANTIZED_TILE_H
/* One row against the whole strips from column `first` up to `end`, read as KC_STREAMS runs side by side. Does nothing,
 * and gives false, unless that suits this CPU. */
KC_INLINE bool strips_side_by_side(float *y, const void *x, const uint8_t *weights, size_t first, size_t end,
                                   size_t depth, const kc_work *work) {
    if (KC_STREAMS == 1 || FORMAT.coding != KC_IN_PLANES || kc_reading_of(work) != KC_READ_STREAMS) return false;
    size_t panel_bytes = kc_panel_bytes(FORMAT, depth), part = (end - first) / KC_PANEL / KC_STREAMS;
    for (size_t panel = 0; panel < part; panel++) {
        _Alignas(KC_LINE) float sums[KC_STREAMS * KC_PANEL] = {0};
        gemv_side_by_side(sums, x, weights + (first / KC_PANEL + panel) * panel_bytes, part * panel_bytes, depth);
        store_rows(y + panel * KC_PANEL, part * KC_PANEL, sums, KC_PANEL, KC_STREAMS, KC_PANEL);
    }
    return true;
}
#endif

KC_INLINE void gather_batch(void *to, const void *x, const uint32_t *pairs, size_t count, expert_shape shape) {
    for (size_t i = 0; i < count; i++) {
        size_t offset = shape.width == shape.depth ? 0 : pairs[i] % shape.slots * shape.depth;
        gather_row(to, i, count, x, pairs[i] / shape.slots, shape.rows, shape.width, offset, shape.depth);
    }
}

/* The whole strips from column `first` up to `end`, for a batch whose rows are `gathered`. */
KC_INLINE void run_batch(float *y, const void *gathered, const uint8_t *weights, const uint32_t *pairs, batch batch,
                         expert_shape shape, size_t first, size_t end, gemm_scratch *scratch, kc_stream *stream,
                         __attribute__((unused)) const kc_work *work) {
    size_t count = batch.count, depth = shape.depth, before = batch.expert * shape.columns;
#ifdef KC_QUANTIZED_TILE_H
    float *own = y + pairs[0] * shape.columns + first;
    if (count == 1 && strips_side_by_side(own, gathered, weights, before + first, before + end, depth, work)) return;
#endif
    for (size_t column = first; column < end; column += GEMM_COLUMNS) {
        if (count <= GEMV_MAX_ROWS) gemv_strip(scratch, gathered, count, weights, before + column, depth, stream);
        else gemm_strip(scratch, gathered, count, count, weights, shape.experts * shape.columns, before + column, depth);
        for (size_t i = 0; i < count; i++)
            memcpy(y + pairs[i] * shape.columns + column, scratch->sums[i], sizeof scratch->sums[i]);
    }
}

/* How many of a batch's strips start before some point in the cost of all strips of all batches. */
KC_INLINE size_t strips_before(const batch *batch, size_t strips, size_t cost) {
    size_t each = batch[1].cost_before - batch->cost_before;
    return kc_min(strips, kc_ceil_div(kc_excess(cost, batch->cost_before * strips), each));
}

/* Tiles are counted before the choices are known. Each is then an equal share of the cost, however popular an expert. */
KC_INLINE void experts(float *y, const void *x, const uint8_t *weights, const uint32_t *chosen, expert_shape shape,
                       gemm_scratch *scratch, kc_work *work) {
    size_t strips = shape.columns / GEMM_COLUMNS;
    size_t wanted = (shape.rows == 1 ? ONE_ROW_TILES : EXPERT_TILES) * kc_threads(work);
    size_t tiles = kc_min(wanted, most_batches(shape.rows * shape.slots, shape.experts) * strips);
    uint8_t *gathered = (uint8_t *)(scratch + 1);
    kc_stream stream = kc_stream_for(work);
    batch_list list = {0};
    const batch *at_hand = NULL;
    KC_FOR_TILES(tile, work, tiles) {
        if (!list.count)
            list = sort_pairs(gathered + EXPERT_ROWS * row_bytes(shape.depth), chosen, shape.rows, shape.slots, shape.experts);
        size_t cost = list.batches[list.count].cost_before * strips;
        size_t from = cost * tile / tiles, to = cost * (tile + 1) / tiles;
        for (const batch *batch = list.batches; batch->cost_before * strips < to; batch++) {
            if (batch[1].cost_before * strips <= from) continue;
            size_t first = strips_before(batch, strips, from) * GEMM_COLUMNS;
            size_t end = strips_before(batch, strips, to) * GEMM_COLUMNS;
            if (first == end) continue;
            const uint32_t *pairs = list.pairs + batch->first;
            if (batch != at_hand) gather_batch(gathered, x, pairs, batch->count, shape);
            at_hand = batch;
            run_batch(y, gathered, weights, pairs, *batch, shape, first, end, scratch, &stream, work);
            for (size_t i = 0; i < batch->count; i++) {
                size_t before = pairs[i] % shape.slots * shape.columns;
                kc_wrote(work, 1, before + first, before + end);
            }
        }
    }
}
