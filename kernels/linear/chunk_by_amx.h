/* Many rows times one chunk of a strip, with its integer sums made by AMX. The shared tile does the float arithmetic.
 *
 * A block of 32 has a float step for each run, so each run is a product. A block of 256 has only integer scales. Those
 * are multiplied into the weights, whose low and high bytes then make one product each over the whole chunk. */
#include "vector/amx.h"

enum {
    UNPACKED_CHUNK = KC_SLABS * UNPACKED_SLAB,
    FLOAT_ROWS = 4,
    FLOAT_VECTORS = 2,
    /* Tile registers are not renamed, so successive products take turns with them. */
    SUM_TILES = 0, ROW_TILES = 4, WEIGHT_TILES = 6
};

_Static_assert(GEMM_BLOCK_ROWS % FLOAT_ROWS == 0, "the last tile of a block has whole rows of sums to write");

typedef struct {
    _Alignas(KC_LINE) uint8_t codes[GEMM_PANELS][2 * UNPACKED_CHUNK]; /* signed low bytes, then high ones */
    tile_factors factors[GEMM_PANELS];
    float sums[GEMM_BLOCK_ROWS][GEMM_COLUMNS];
} gemm_scratch;

typedef int32_t dot_block[DOT_ROWS][DOT_COLUMNS];

KC_INLINE size_t gemm_rows(void) { return DOT_ROWS; }
KC_INLINE size_t product_depth(void) { return FORMAT.block == KC_CHUNK ? KC_AMX_ROW_BYTES : (size_t)FORMAT.run; }

/* Stores each level times its scale as 256 * high + low. Two levels at a time share a lane's multiplication. */
KC_INLINE void store_scaled(uint8_t *low, vi bytes, int zero, vi scales) {
    const vi even = i_splat(0x00ff00ff), odd = i_splat((int32_t)0xff00ff00u), top_bits = i_splat((int32_t)0x80808080u);
    const vi zeros = i_splat(-zero * 0x10001);
    vi products[2]; /* each plus 0x8080, so that none borrows from its neighbour */
    KC_UNROLL for (int i = 0; i < 2; i++)
        products[i] = i_add(i_mul(i_add(i_and(i_shift_right(bytes, 8 * i), even), zeros), scales), top_bits);
    i_store(low, i_xor(i_or(i_and(products[0], even), i_and(i_shift_left(products[1], 8), odd)), top_bits));
    i_store(low + UNPACKED_CHUNK, i_xor(i_or(i_and(i_shift_right(products[0], 8), even), i_and(products[1], odd)), top_bits));
}

static void unpack_chunk(const uint8_t *chunk, size_t slabs, uint8_t *codes, tile_factors *factors) {
    const vi top_bits = i_splat((int32_t)0x80808080u);
    const int zero = is_wide(FORMAT) ? 128 : FORMAT.zero_point;
    kc_read_factors(FORMAT, false, chunk, slabs, &factors->stored);
    kc_expanded room;
    const uint8_t *slab = code_planes(chunk, slabs, &room);
    for (size_t i = 0; i < slabs; i++, slab += kc_slab_bytes(FORMAT))
        for (int column = 0; column < KC_PANEL; column += KC_LANES)
            KC_UNROLL for (int group = 0; group < KC_SLAB_GROUPS; group++) {
                vi bytes = unpack_group(FORMAT, slab + 4 * column, group);
                if (zero != zero_byte(FORMAT)) bytes = i_xor(bytes, top_bits);
                size_t line = i * KC_SLAB_GROUPS + (size_t)group, run = 4 * line / (size_t)FORMAT.run;
                uint8_t *to = codes + line * KC_LINE + 4 * column;
                if (FORMAT.scale_bits) store_scaled(to, bytes, zero, i_load(&factors->stored.scales[run][column]));
                else i_store(to, i_xor(i_add(bytes, i_splat((128 - zero) * 0x01010101)), top_bits));
            }
}

KC_INLINE void configure_tiles(void) {
    kc_amx_shapes shapes = {.palette = 1};
    KC_UNROLL for (int tile = 0; tile < KC_AMX_TILES; tile++) {
        bool has_rows = ROW_TILES <= tile && tile < WEIGHT_TILES;
        shapes.rows[tile] = (uint8_t)(tile < WEIGHT_TILES ? DOT_ROWS : product_depth() / 4);
        shapes.row_bytes[tile] = (uint16_t)(has_rows ? product_depth() : KC_LINE);
    }
    kc_amx_configure(&shapes);
}

/* `sums` is the first of two tiles, one for each panel. */
KC_INLINE void add_products(int sums, int rows, const uint8_t *codes) {
    KC_UNROLL for (int panel = 0; panel < 2; panel++) {
        kc_amx_load(WEIGHT_TILES + panel, codes + panel * 2 * UNPACKED_CHUNK, KC_LINE);
        kc_amx_dot(sums + panel, rows, WEIGHT_TILES + panel);
    }
}

KC_INLINE void zero_products(int sums) {
    kc_amx_zero(sums);
    kc_amx_zero(sums + 1);
}

KC_INLINE void store_products(int sums, dot_block dots) {
    kc_amx_store(sums, &dots[0][0], sizeof dots[0]);
    kc_amx_store(sums + 1, &dots[0][KC_PANEL], sizeof dots[0]);
}

KC_INLINE void dot_run(int turn, dot_block *dots, const uint8_t *x, const uint8_t *codes, size_t run) {
    size_t at = run * product_depth();
    zero_products(SUM_TILES + 2 * turn);
    kc_amx_load(ROW_TILES + turn, x + at, record_bytes(FORMAT));
    add_products(SUM_TILES + 2 * turn, ROW_TILES + turn, codes + at * KC_PANEL);
    store_products(SUM_TILES + 2 * turn, dots[run]);
}

KC_INLINE void dot_small_blocks(dot_block *dots, const uint8_t *x, const uint8_t *codes, size_t slabs) {
    for (size_t run = 0, runs = slabs * KC_SLAB / product_depth(); run < runs; run += 2) {
        dot_run(0, dots, x, codes, run);
        if (run + 1 < runs) dot_run(1, dots, x, codes, run + 1);
    }
}

KC_INLINE void dot_large_block(dot_block *dots, const uint8_t *x, const uint8_t *codes) {
    zero_products(SUM_TILES);
    if (FORMAT.scale_bits) zero_products(SUM_TILES + 2);
    KC_UNROLL for (int turn = 0; turn < KC_CHUNK / KC_AMX_ROW_BYTES; turn++) {
        int at = turn * KC_AMX_ROW_BYTES, rows = ROW_TILES + turn % 2;
        kc_amx_load(rows, x + at, record_bytes(FORMAT));
        add_products(SUM_TILES, rows, codes + at * KC_PANEL);
        if (FORMAT.scale_bits) add_products(SUM_TILES + 2, rows, codes + UNPACKED_CHUNK + at * KC_PANEL);
    }
    store_products(SUM_TILES, dots[0]);
    if (FORMAT.scale_bits) store_products(SUM_TILES + 2, dots[1]);
}

/* `count` rows against two panels. `x` has DOT_ROWS of them. */
KC_INLINE void multiply_rows(gemm_scratch *scratch, size_t panel, size_t row, size_t count, const uint8_t *x, size_t slabs) {
    _Alignas(KC_LINE) dot_block dots[KC_CHUNK / 16];
    if (FORMAT.block == KC_CHUNK) dot_large_block(dots, x, scratch->codes[panel]);
    else dot_small_blocks(dots, x, scratch->codes[panel], slabs);
    _Pragma("GCC unroll 1") for (size_t r = 0; r < count; r += FLOAT_ROWS)
        _Pragma("GCC unroll 1") for (int column = 0; column < DOT_COLUMNS; column += FLOAT_VECTORS * KC_LANES)
            add_chunk((quantized_tile){
                .format = FORMAT, .rows = FLOAT_ROWS, .vectors = FLOAT_VECTORS, .has_dots = true,
                .dots = (const int32_t *)dots + r * DOT_COLUMNS, .factors = &scratch->factors[panel], .column = column,
                .slabs = slabs, .x = record_at(x, 0, 0, r), .sums = &scratch->sums[row + r][panel * KC_PANEL],
                .stride = GEMM_COLUMNS});
}

/* `next` is the first panel's next chunk, which is fetched meanwhile. */
static void multiply_chunk(gemm_scratch *scratch, const uint8_t *x, size_t rows, size_t slabs, const uint8_t *next,
                           size_t panel_bytes) {
    /* A tile is loaded whole, so the last rows get a copy that can be read to its end. */
    _Alignas(KC_LINE) uint8_t last_rows[DOT_ROWS * sizeof(kc_q8x256)];
    size_t whole = rows - rows % DOT_ROWS;
    if (whole < rows) {
        memset(last_rows, 0, sizeof last_rows);
        memcpy(last_rows, record_at(x, 0, 0, whole), (rows - whole) * record_bytes(FORMAT));
    }
    size_t share = kc_ceil_div(kc_chunk_bytes(FORMAT, KC_SLABS), kc_ceil_div(rows, DOT_ROWS) * GEMM_PANELS / 2);
    size_t fetched = 0, due = 0;
    configure_tiles();
    for (size_t panel = 0; panel < GEMM_PANELS; panel += 2)
        for (size_t row = 0; row < rows; row += DOT_ROWS) {
            fetch_chunks(next, panel_bytes, &fetched, due += share);
            const uint8_t *records = row < whole ? record_at(x, 0, 0, row) : last_rows;
            multiply_rows(scratch, panel, row, kc_min(DOT_ROWS, rows - row), records, slabs);
        }
    kc_amx_release();
}
