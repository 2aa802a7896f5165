/* The product of a few rows with weights of FORMAT, which it unpacks as it reads them. */
#include "linear/quantized_tile.h"
#include "linear/strips.h"

enum {
    PANEL_VECTORS = KC_PANEL / KC_LANES,
    GEMV_VECTORS = PANEL_VECTORS < 4 ? PANEL_VECTORS : 4,
    GEMV_ROWS = KC_LANES == 1 ? 1 : KC_LANES / 2, /* 8 vectors of sums */
    GEMV_MAX_ROWS = GEMV_ROWS < 4 ? 8 : 4 * GEMV_ROWS, /* past this, the arithmetic far outlasts the reading */
    GEMV_TILE_BYTES = 32 * 1024
};

/* Short runs scale their sums so often that the totals must stay in registers too. */
KC_INLINE size_t tile_rows(void) { return KC_REGISTERS == 32 ? 6 : FORMAT.run == 16 ? 3 : 4; }

/* Not inlined, since every shape of tile would have a copy. */
static __attribute__((noinline, unused)) const uint8_t *expand(const uint8_t *chunk, kc_expanded *room) {
    return kc_code_planes(FORMAT, chunk, KC_SLABS, room);
}

KC_INLINE const uint8_t *code_planes(const uint8_t *chunk, size_t slabs, kc_expanded *room) {
    return FORMAT.coding == KC_IN_PLANES ? chunk + kc_codes_offset(FORMAT, slabs) : expand(chunk, room);
}

KC_INLINE const void *record_at(const void *x, size_t rows, size_t chunk, size_t row) {
    return (const uint8_t *)x + (chunk * rows + row) * record_bytes(FORMAT);
}

/* The rows of a tile from `first` on, on the codes that it has kept. */
KC_INLINE void add_later_rows(quantized_tile tile, size_t first, size_t rows) {
    const uint8_t *x = tile.x;
    float *sums = tile.sums;
    tile.codes = tile.unpacked;
    tile.packed = false;
    tile.stream = NULL;
    size_t most = KC_REGISTERS == 32 ? GEMV_ROWS : kc_min(GEMV_ROWS, tile_rows());
    for (size_t row = first; row < rows; row += most) {
        tile.x = x + row * record_bytes(FORMAT);
        tile.sums = sums + row * KC_PANEL;
        KC_UNROLL for (int count = 1; count <= GEMV_ROWS; count++) {
            tile.rows = count;
            if (kc_min(rows - row, most) == (size_t)count) add_chunk(tile);
        }
    }
}

/* One panel, straight from the weight file. The first tile of each chunk has `count` rows, and unpacks the chunk for
 * the others if there are `more`. Both are constants. */
KC_INLINE void stream_panel(int count, bool more, float *sums, const void *x, const uint8_t *panel, size_t rows,
                            size_t depth, kc_stream *shared) {
    kc_stream stream = *shared; /* so that it stays in registers */
    tile_factors factors;
    kc_expanded room;
    _Alignas(KC_LINE) uint8_t unpacked[KC_SLABS * UNPACKED_SLAB];
    for (size_t chunk = 0; chunk * KC_CHUNK < depth; chunk++, panel += kc_chunk_bytes(FORMAT, KC_SLABS)) {
        size_t slabs = FORMAT.block == 32 ? kc_slabs_in(chunk, depth) : KC_SLABS;
        read_tile_factors(FORMAT, panel, slabs, &factors);
        bool is_streamed = FORMAT.coding == KC_IN_PLANES;
        if (!is_streamed) kc_stream_advance(&stream, panel);
        const uint8_t *codes = code_planes(panel, slabs, &room);
        for (int column = 0; column < KC_PANEL; column += GEMV_VECTORS * KC_LANES) {
            quantized_tile tile = {
                .format = FORMAT, .rows = count, .vectors = GEMV_VECTORS, .packed = true,
                .stream = is_streamed ? &stream : NULL, .keeps = more, .unpacked = unpacked,
                .codes = codes, .factors = &factors, .column = column, .slabs = slabs,
                .x = record_at(x, rows, chunk, 0), .sums = sums, .stride = KC_PANEL};
            add_chunk(tile);
            if (more) add_later_rows(tile, (size_t)count, rows);
        }
    }
    *shared = stream;
}

static void gemv_panel(float *sums, const void *x, const uint8_t *panel, size_t rows, size_t depth, kc_stream *stream) {
    kc_stream_seek(stream, panel);
    kc_stream_advance(stream, panel);
    if (rows > GEMV_ROWS) stream_panel(GEMV_ROWS, true, sums, x, panel, rows, depth, stream);
    KC_UNROLL for (int count = 1; count <= GEMV_ROWS; count++)
        if (rows == (size_t)count) stream_panel(count, false, sums, x, panel, rows, depth, stream);
}

/* One row against KC_STREAMS panels that lie `step` bytes apart. */
static void gemv_side_by_side(float *sums, const void *x, const uint8_t *panel, size_t step, size_t depth) {
    tile_factors factors[KC_STREAMS];
    for (size_t chunk = 0; chunk * KC_CHUNK < depth; chunk++, panel += kc_chunk_bytes(FORMAT, KC_SLABS)) {
        size_t slabs = FORMAT.block == 32 ? kc_slabs_in(chunk, depth) : KC_SLABS;
        for (size_t i = 0; i < KC_STREAMS; i++) read_tile_factors(FORMAT, panel + i * step, slabs, &factors[i]);
        add_chunk((quantized_tile){
            .format = FORMAT, .rows = 1, .vectors = KC_STREAMS * GEMV_VECTORS, .packed = true,
            .codes = panel + kc_codes_offset(FORMAT, slabs), .panel_step = step, .factors = factors, .slabs = slabs,
            .x = record_at(x, 1, chunk, 0), .sums = sums});
    }
}

/* Cuts the matrix into KC_STREAMS equal parts, and reads them side by side. Returns how many columns that covers. */
KC_INLINE size_t gemv_streams(float *y, const void *x, const uint8_t *weights, size_t columns, size_t depth,
                              kc_work *work) {
    size_t panel_bytes = kc_panel_bytes(FORMAT, depth), part = kc_units_per_stream(columns / KC_PANEL, work);
    KC_FOR_TILES(panel, work, part) {
        _Alignas(KC_LINE) float sums[KC_STREAMS * KC_PANEL] = {0};
        for (size_t i = 0; i < KC_STREAMS; i++) __builtin_prefetch(y + (i * part + panel) * KC_PANEL, 1);
        gemv_side_by_side(sums, x, weights + panel * panel_bytes, part * panel_bytes, depth);
        for (size_t i = 0; i < KC_STREAMS; i++)
            store_result(y, columns, (i * part + panel) * KC_PANEL, sums + i * KC_PANEL, KC_PANEL, 1, work);
    }
    return part * KC_STREAMS * KC_PANEL;
}

KC_INLINE void report_panels(size_t first, size_t end, size_t rows, size_t columns, kc_work *work) {
    if (first < end) kc_wrote(work, rows, first * KC_PANEL, kc_min(columns, end * KC_PANEL));
}

static void gemv(float *y, const void *x, const uint8_t *weights, size_t rows, size_t columns, size_t depth,
                 kc_work *work) {
    size_t panel_bytes = kc_panel_bytes(FORMAT, depth);
    bool suits_streams = KC_STREAMS > 1 && rows == 1 && FORMAT.coding == KC_IN_PLANES;
    size_t done = suits_streams ? gemv_streams(y, x, weights, columns, depth, work) / KC_PANEL : 0;
    size_t panels = rows ? kc_ceil_div(columns, KC_PANEL) : 0;
    size_t per_tile = kc_ceil_div(GEMV_TILE_BYTES, 2 * panel_bytes);
    kc_stream stream = kc_stream_for_rows(rows, work);
    size_t first = 0, panel = 0; /* neighbours are reported at once: even a short pause costs bandwidth */
    KC_FOR_TILES(tile, work, kc_ceil_div(panels - done, per_tile)) {
        if (panel != done + tile * per_tile) {
            report_panels(first, panel, rows, columns, work);
            first = panel = done + tile * per_tile;
        }
        for (size_t end = kc_min(panels, panel + per_tile); panel < end; panel++) {
            _Alignas(KC_LINE) float sums[GEMV_MAX_ROWS * KC_PANEL];
            for (size_t at = 0; at < rows * KC_PANEL; at += KC_PANEL) memset(sums + at, 0, KC_PANEL * sizeof *sums);
            /* Taking the next tile waits for the stores, so their lines are asked for now. */
            for (size_t row = 0; row < rows; row++) __builtin_prefetch(y + row * columns + panel * KC_PANEL, 1);
            gemv_panel(sums, x, weights + panel * panel_bytes, rows, depth, &stream);
            store_rows(y + panel * KC_PANEL, columns, sums, KC_PANEL, rows, columns - panel * KC_PANEL);
        }
    }
    report_panels(first, panel, rows, columns, work);
}
