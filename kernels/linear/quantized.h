/* The GEMV and the GEMM of one quantized format, which the including file names as FORMAT.
 * Both add chunks in order through the same tile, so they give the same bits. */
#include "linear/quantized_tile.h"
#include "linear/strips.h"

enum {
    PANEL_VECTORS = KC_PANEL / KC_LANES,
    GEMV_VECTORS = PANEL_VECTORS < 4 ? PANEL_VECTORS : 4,
    GEMV_ROWS = KC_LANES == 1 ? 1 : KC_LANES / 2, /* 8 vectors of sums */
    GEMV_MAX_ROWS = GEMV_ROWS < 4 ? 8 : 4 * GEMV_ROWS, /* past this, the arithmetic far outlasts the reading */
    GEMV_TILE_BYTES = 32 * 1024,

    GEMM_VECTORS = 2,
    GEMM_PANELS = GEMM_COLUMNS / KC_PANEL
};

typedef struct {
    _Alignas(KC_LINE) uint8_t codes[GEMM_PANELS][KC_SLABS * UNPACKED_SLAB * (1 + KC_DOT_IS_16_BIT)];
    tile_factors factors[GEMM_PANELS];
    float sums[GEMM_BLOCK_ROWS][GEMM_COLUMNS];
} gemm_scratch;

_Static_assert(sizeof(gemm_scratch) <= 116 * 1024, "the maps ask for this much scratch");

/* Short runs scale their sums so often that the totals must stay in registers too. */
KC_INLINE size_t gemm_rows(void) { return KC_REGISTERS == 32 ? 6 : FORMAT.run == 16 ? 3 : 4; }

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
    size_t most = KC_REGISTERS == 32 ? GEMV_ROWS : kc_min(GEMV_ROWS, gemm_rows());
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

static void unpack_chunk(const uint8_t *chunk, size_t slabs, uint8_t *codes, tile_factors *factors) {
    read_tile_factors(FORMAT, chunk, slabs, factors);
    kc_expanded room;
    const uint8_t *slab = code_planes(chunk, slabs, &room);
    for (size_t i = 0; i < slabs; i++, slab += kc_slab_bytes(FORMAT))
        for (int at = 0; at < KC_LINE; at += 4 * KC_LANES)
            KC_UNROLL for (int group = 0; group < KC_SLAB_GROUPS; group++) {
                vi weights = unpack_group(FORMAT, slab + at, group);
                size_t line = i * KC_SLAB_GROUPS + (size_t)group;
                if (!gains_by_halves(FORMAT)) i_store(codes + line * KC_LINE + at, weights);
#if KC_DOT_IS_16_BIT
                else KC_UNROLL for (int half = 0; half < 2; half++)
                    i_store(codes + (2 * line + (size_t)half) * KC_LINE + at, i_signed_halves(weights, 2 * half));
#endif
            }
}

/* `count` rows, a constant, against all the unpacked panels. */
KC_INLINE void multiply_rows(int count, gemm_scratch *scratch, size_t row, const void *x, size_t slabs) {
    enum { STRIP = GEMM_VECTORS * KC_LANES, STRIDE = STRIP > KC_PANEL ? STRIP : KC_PANEL };
    prepared_row prepared[MAX_ROWS];
#if KC_DOT_IS_16_BIT
    for (int r = 0; r < count; r++) prepare_row(FORMAT, &prepared[r], record_at(x, 0, 0, (size_t)r), slabs);
#endif
    _Pragma("GCC unroll 1") for (int first = 0; first < GEMM_COLUMNS; first += STRIDE)
        _Pragma("GCC unroll 1") for (int column = 0; column < STRIDE; column += STRIP)
            add_chunk((quantized_tile){
                .format = FORMAT, .rows = count, .vectors = GEMM_VECTORS, .codes = scratch->codes[first / KC_PANEL],
                .prepared = prepared, .is_prepared = KC_DOT_IS_16_BIT,
                .panel_step = sizeof scratch->codes[0], .factors = &scratch->factors[first / KC_PANEL],
                .column = column, .slabs = slabs, .x = x, .sums = &scratch->sums[row][first], .stride = GEMM_COLUMNS});
}

/* `next` is the first panel's next chunk; fetching a little of it for each few rows hides the wait for memory. */
static void multiply_chunk(gemm_scratch *scratch, const uint8_t *x, size_t rows, size_t slabs, const uint8_t *next,
                           size_t panel_bytes) {
    size_t row = 0, fetched = 0, step = gemm_rows() * record_bytes(FORMAT),
           chunk_bytes = kc_chunk_bytes(FORMAT, KC_SLABS);
    size_t share = kc_ceil_div(chunk_bytes, kc_max(rows / gemm_rows(), 1));
    for (size_t due = share; row + gemm_rows() <= rows; row += gemm_rows(), x += step, due += share) {
        for (; fetched < due; fetched += KC_CACHE_LINE)
            KC_UNROLL for (size_t panel = 0; panel < GEMM_PANELS; panel++)
                kc_prefetch(next, panel * panel_bytes + fetched);
        multiply_rows((int)gemm_rows(), scratch, row, x, slabs);
    }
    for (; row + 2 <= rows; row += 2, x += 2 * record_bytes(FORMAT)) multiply_rows(2, scratch, row, x, slabs);
    if (row < rows) multiply_rows(1, scratch, row, x, slabs);
}

/* Leaves in the scratch the sums of `count` rows from `x` on, for the columns from `column` on. */
static void gemm_strip(gemm_scratch *scratch, const void *x, size_t rows, size_t count, const uint8_t *weights,
                       size_t columns, size_t column, size_t depth) {
    size_t panel_bytes = kc_panel_bytes(FORMAT, depth), chunk_bytes = kc_chunk_bytes(FORMAT, KC_SLABS);
    size_t panel = column / KC_PANEL, last_panel = (columns - 1) / KC_PANEL;
    memset(scratch->sums, 0, count * sizeof scratch->sums[0]);
    for (size_t chunk = 0; chunk * KC_CHUNK < depth; chunk++) {
        size_t slabs = kc_slabs_in(chunk, depth), next_strip = kc_min(panel + GEMM_PANELS, last_panel);
        const uint8_t *first = weights + chunk * chunk_bytes;
        for (size_t i = 0; i < GEMM_PANELS; i++) { /* past the matrix, repeats its last panel and drops the result */
            const uint8_t *packed = first + kc_min(panel + i, last_panel) * panel_bytes;
            unpack_chunk(packed, slabs, scratch->codes[i], &scratch->factors[i]);
        }
        bool is_last = (chunk + 1) * KC_CHUNK >= depth;
        const uint8_t *next = is_last ? weights + next_strip * panel_bytes : first + panel * panel_bytes + chunk_bytes;
        multiply_chunk(scratch, record_at(x, rows, chunk, 0), count, slabs, next, panel_bytes);
    }
}

/* The same for all of a few rows, and a strip that lies wholly in the matrix. */
KC_INLINE void gemv_strip(gemm_scratch *scratch, const void *x, size_t rows, const uint8_t *weights, size_t column,
                          size_t depth, kc_stream *stream) {
    for (size_t at = 0; at < GEMM_COLUMNS; at += KC_PANEL) {
        _Alignas(KC_LINE) float sums[GEMV_MAX_ROWS * KC_PANEL] = {0};
        gemv_panel(sums, x, weights + (column + at) / KC_PANEL * kc_panel_bytes(FORMAT, depth), rows, depth, stream);
        store_rows(&scratch->sums[0][at], GEMM_COLUMNS, sums, KC_PANEL, rows, KC_PANEL);
    }
}

KC_INLINE size_t row_bytes(size_t depth) { return kc_ceil_div(depth, KC_CHUNK) * record_bytes(FORMAT); }

KC_INLINE const void *row_at(const void *x, size_t row, size_t depth) { return (void)depth, record_at(x, 0, 0, row); }

/* Copies `depth` elements from `first` on of one of `x`'s rows, to be row `index` of `count`. */
KC_INLINE void gather_row(void *to, size_t index, size_t count, const void *x, size_t row, size_t rows, size_t width,
                          size_t first, size_t depth) {
    (void)width;
    size_t unit = first % KC_CHUNK ? KC_SLAB : KC_CHUNK;
    for (size_t at = 0; at < depth; at += unit) {
        void *record = (void *)record_at(to, count, at / KC_CHUNK, index);
        const void *from = record_at(x, rows, (first + at) / KC_CHUNK, row);
        if (unit == KC_CHUNK) memcpy(record, from, record_bytes(FORMAT));
        else kc_copy_slab(record, at % KC_CHUNK / KC_SLAB, from, (first + at) % KC_CHUNK / KC_SLAB);
    }
}

#include "linear/gemm.h"
#include "linear/experts.h"
