/* The instructions of amx.h in software, as Intel's manual defines them. Where the CPU would fault, this traps. */
#include <string.h>

static _Thread_local struct {
    kc_amx_shapes shapes; /* all zero until they are configured */
    union {
        int8_t bytes[KC_AMX_ROWS][KC_AMX_ROW_BYTES];
        uint32_t words[KC_AMX_ROWS][KC_AMX_ROW_BYTES / 4];
    } tiles[KC_AMX_TILES];
} kc_amx;

static void kc_amx_require(bool holds) {
    if (!holds) __builtin_trap();
}

static void kc_amx_require_tile(int tile) {
    kc_amx_require(0 <= tile && tile < KC_AMX_TILES && kc_amx.shapes.rows[tile] && kc_amx.shapes.row_bytes[tile] % 4 == 0);
}

static void kc_amx_release(void) { memset(&kc_amx, 0, sizeof kc_amx); }

static void kc_amx_configure(const kc_amx_shapes *shapes) {
#ifdef KC_MODEL_AMX_IS_DENIED
    kc_amx_require(false);
#endif
    kc_amx_require(shapes->palette == 1 && !shapes->start_row);
    for (size_t i = 0; i < sizeof shapes->reserved; i++) kc_amx_require(!shapes->reserved[i]);
    for (size_t tile = 0; tile < sizeof shapes->rows; tile++) {
        size_t rows = shapes->rows[tile], bytes = shapes->row_bytes[tile];
        kc_amx_require(rows <= KC_AMX_ROWS && bytes <= KC_AMX_ROW_BYTES);
        kc_amx_require(!rows == !bytes && (tile < KC_AMX_TILES || !rows));
    }
    kc_amx_release();
    kc_amx.shapes = *shapes;
}

static void kc_amx_zero(int tile) {
    kc_amx_require_tile(tile);
    memset(&kc_amx.tiles[tile], 0, sizeof kc_amx.tiles[tile]);
}

static void kc_amx_load(int tile, const void *from, size_t stride) {
    kc_amx_zero(tile);
    for (size_t row = 0; row < kc_amx.shapes.rows[tile]; row++)
        memcpy(kc_amx.tiles[tile].bytes[row], (const uint8_t *)from + row * stride, kc_amx.shapes.row_bytes[tile]);
}

static void kc_amx_store(int tile, void *to, size_t stride) {
    kc_amx_require_tile(tile);
    for (size_t row = 0; row < kc_amx.shapes.rows[tile]; row++)
        memcpy((uint8_t *)to + row * stride, kc_amx.tiles[tile].bytes[row], kc_amx.shapes.row_bytes[tile]);
}

static void kc_amx_dot(int sums, int left, int right) {
    const uint8_t *rows = kc_amx.shapes.rows;
    const uint16_t *bytes = kc_amx.shapes.row_bytes;
    kc_amx_require_tile(sums);
    kc_amx_require_tile(left);
    kc_amx_require_tile(right);
    kc_amx_require(sums != left && sums != right && left != right);
    kc_amx_require(rows[sums] == rows[left] && bytes[left] == 4 * rows[right] && bytes[sums] == bytes[right]);
    for (size_t row = 0; row < rows[sums]; row++)
        for (size_t at = 0; at < bytes[left]; at++) {
            int8_t factor = kc_amx.tiles[left].bytes[row][at];
            const int8_t *others = &kc_amx.tiles[right].bytes[at / 4][at % 4];
            for (size_t column = 0; column < bytes[sums] / 4u; column++)
                kc_amx.tiles[sums].words[row][column] += (uint32_t)(factor * others[4 * column]);
        }
}
