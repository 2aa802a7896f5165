/* Reads rows of a table that is packed for a linear layer, so that tied weights are stored once. */
#include "layout/weights.h"

void kc_embedding_float(float *y, const uint32_t *tokens, const void *table, size_t rows, size_t width,
                        kc_float_type type, kc_work *work) {
    size_t element = kc_float_bytes(type);
    KC_FOR_TILES(row, work, rows) {
        size_t panel = tokens[row] / KC_FLOAT_PANEL, column = tokens[row] % KC_FLOAT_PANEL;
        const uint8_t *first = (const uint8_t *)table + (panel * width * KC_FLOAT_PANEL + column) * element;
        for (size_t at = 0; at < width; at += KC_LANES) {
            _Alignas(float) uint8_t gathered[KC_LANES * sizeof(float)] = {0};
            for (size_t lane = 0; lane < kc_min(KC_LANES, width - at); lane++) {
                const uint8_t *from = first + (at + lane) * KC_FLOAT_PANEL * element;
                if (type == KC_F32) memcpy(gathered + lane * 4, from, 4);
                else memcpy(gathered + lane * 2, from, 2);
            }
            f_store_some(y + row * width + at, kc_load_floats(type, gathered), width - at);
        }
    }
}
