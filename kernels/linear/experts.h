/* The product with experts in one weight format, from the including file's strips and rows. */

enum { EXPERT_ROWS = 96, FEWEST_EXPERT_TILES = 64, ONE_ROW_TILES = 4 }; /* the maps' scratch size counts on the first */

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

KC_INLINE void report_pair(size_t pair, expert_shape shape, size_t first, size_t end, kc_work *work) {
    size_t before = pair % shape.slots * shape.columns;
    kc_wrote(work, 1, before + first, before + end);
}

/* Some strips of one expert, for the pairs of a row and a slot that chose it. Their inputs are gathered first. */
KC_INLINE void run_expert(float *y, const void *x, const uint8_t *weights, const uint32_t *chosen, expert_shape shape,
                          size_t expert, size_t first, size_t end, gemm_scratch *scratch, kc_stream *stream,
                          kc_work *work) {
    size_t pairs[EXPERT_ROWS], depth = shape.depth, all_columns = shape.experts * shape.columns;
    void *gathered = scratch + 1;
    for (size_t next = 0, count; next < shape.rows * shape.slots;) {
        for (count = 0; next < shape.rows * shape.slots && count < EXPERT_ROWS; next++)
            if (chosen[next] == expert) pairs[count++] = next;
        for (size_t i = 0; i < count; i++) {
            size_t offset = shape.width == depth ? 0 : pairs[i] % shape.slots * depth;
            gather_row(gathered, i, count, x, pairs[i] / shape.slots, shape.rows, shape.width, offset, depth);
        }
#ifdef KC_QUANTIZED_TILE_H
        size_t before = expert * shape.columns;
        if (count == 1 && strips_side_by_side(y + pairs[0] * shape.columns + first, gathered, weights, before + first,
                                              before + end, depth, work)) {
            report_pair(pairs[0], shape, first, end, work);
            continue;
        }
#endif
        for (size_t column = first; count && column < end; column += GEMM_COLUMNS) {
            size_t stacked = expert * shape.columns + column;
            if (count <= GEMV_MAX_ROWS) gemv_strip(scratch, gathered, count, weights, stacked, depth, stream);
            else gemm_strip(scratch, gathered, count, count, weights, all_columns, stacked, depth);
            for (size_t i = 0; i < count; i++)
                memcpy(y + pairs[i] * shape.columns + column, scratch->sums[i], sizeof scratch->sums[i]);
        }
        for (size_t i = 0; i < count; i++) report_pair(pairs[i], shape, first, end, work);
    }
}

/* Tiles are counted before the choices are known: by expert, or where pairs are fewer, by the first to choose each. */
KC_INLINE void experts(float *y, const void *x, const uint8_t *weights, const uint32_t *chosen, expert_shape shape,
                       gemm_scratch *scratch, kc_work *work) {
    size_t units = kc_min(shape.experts, shape.rows * shape.slots), strips = shape.columns / GEMM_COLUMNS;
    /* One row's tiles all take as long, so few will do, and the longer runs are read faster. */
    size_t fewest = shape.rows == 1 ? ONE_ROW_TILES * kc_threads(work) : FEWEST_EXPERT_TILES;
    size_t pieces = kc_min(strips, kc_ceil_div(fewest, kc_max(units, 1)));
    kc_stream stream = kc_stream_for(work);
    KC_FOR_TILES(tile, work, units * pieces) {
        size_t unit = tile / pieces, piece = tile % pieces, expert = unit, leader = unit;
        if (units < shape.experts)
            for (expert = chosen[unit], leader = 0; chosen[leader] != expert;) leader++;
        if (leader != unit) continue;
        run_expert(y, x, weights, chosen, shape, expert, strips * piece / pieces * GEMM_COLUMNS,
                   strips * (piece + 1) / pieces * GEMM_COLUMNS, scratch, &stream, work);
    }
}
