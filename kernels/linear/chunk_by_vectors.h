/* Many rows times one chunk of a strip, which is unpacked once for all of them. */

enum { GEMM_VECTORS = 2 };

typedef struct {
    _Alignas(KC_LINE) uint8_t codes[GEMM_PANELS][KC_SLABS * UNPACKED_SLAB * (1 + KC_DOT_IS_16_BIT)];
    tile_factors factors[GEMM_PANELS];
    float sums[GEMM_BLOCK_ROWS][GEMM_COLUMNS];
} gemm_scratch;

KC_INLINE size_t gemm_rows(void) { return tile_rows(); }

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
#elif KC_IN_PAIRS
    for (size_t r = 0; r + 1 < (size_t)count; r += 2)
        prepare_pair(&prepared[r], record_at(x, 0, 0, r), record_at(x, 0, 0, r + 1), slabs);
#endif
    _Pragma("GCC unroll 1") for (int first = 0; first < GEMM_COLUMNS; first += STRIDE)
        _Pragma("GCC unroll 1") for (int column = 0; column < STRIDE; column += STRIP)
            add_chunk((quantized_tile){
                .format = FORMAT, .rows = count, .vectors = GEMM_VECTORS, .codes = scratch->codes[first / KC_PANEL],
                .prepared = prepared, .is_prepared = KC_DOT_IS_16_BIT || KC_IN_PAIRS,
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
        fetch_chunks(next, panel_bytes, &fetched, due);
        multiply_rows((int)gemm_rows(), scratch, row, x, slabs);
    }
    for (; row + 2 <= rows; row += 2, x += 2 * record_bytes(FORMAT)) multiply_rows(2, scratch, row, x, slabs);
    if (row < rows) multiply_rows(1, scratch, row, x, slabs);
}
