/* Decodes rows of a table that is packed for a linear layer, so that tied weights are stored once. */
#include "layout/expand.h"

static void decode_chunk(float *y, kc_format format, bool in_pairs, const uint8_t *chunk, size_t slabs, size_t column) {
    kc_factors factors;
    kc_read_factors(format, false, chunk, slabs, &factors);
    kc_expanded room;
    const uint8_t *codes = kc_any_code_planes(format, chunk, slabs, &room);
    for (size_t at = 0; at < slabs * KC_SLAB; at += 4) {
        size_t block = at / (unsigned)format.step_len, run = at / (unsigned)format.run;
        float step = factors.steps[block][column], floor = format.has_minimum ? factors.floors[block][column] : 0;
        if (format.scale_bits) step *= (float)factors.scales[run][column];
        if (format.scale_bits && format.has_minimum)
            floor *= (float)(factors.minimum_pairs[run / 2][column] >> (run % 2 * 16) & 0xffff);
        kc_place place = {.group = at % KC_SLAB / 4, .column = column};
        if (in_pairs && format.coding == KC_IN_PLANES) place = kc_paired_place(place);
        size_t lane = place.column % KC_LANES;
        const uint8_t *slab = codes + at / KC_SLAB * kc_slab_bytes(format) + 4 * (place.column - lane);
        uint8_t group[KC_LANES][4];
        i_store(group, kc_group(slab, (int)place.group, KC_SLAB_GROUPS, format.code_bits));
        for (size_t i = 0; i < 4; i++) {
            uint8_t code = group[lane][i];
            y[at + i] = step * (float)((format.has_codebook ? format.codebook[code] : code) - format.zero_point) - floor;
        }
    }
}

static void decode_rows(float *y, const uint32_t *tokens, const uint8_t *table, size_t rows, size_t width,
                        kc_format format, bool in_pairs, kc_work *work) {
    KC_FOR_TILES(row, work, rows) {
        const uint8_t *chunk = table + tokens[row] / KC_PANEL * kc_panel_bytes(format, width);
        for (size_t at = 0; at < width; at += KC_CHUNK, chunk += kc_chunk_bytes(format, KC_SLABS))
            decode_chunk(y + row * width + at, format, in_pairs, chunk, kc_slabs_in(at / KC_CHUNK, width),
                         tokens[row] % KC_PANEL);
    }
}

void kc_embedding_quantized(float *y, const uint32_t *tokens, const void *table, size_t rows, size_t width,
                            kc_format format, kc_work *work) {
    decode_rows(y, tokens, table, rows, width, format, false, work);
}

void kc_embedding_pairs(float *y, const uint32_t *tokens, const void *table, size_t rows, size_t width,
                        kc_format format, kc_work *work) {
    decode_rows(y, tokens, table, rows, width, format, true, work);
}
