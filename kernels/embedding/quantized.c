/* Decodes rows of a table that is packed for a linear layer, so that tied weights are stored once. */
#include "layout/expand.h"

static void decode_chunk(float *y, kc_format format, const uint8_t *chunk, size_t slabs, size_t column) {
    kc_factors factors;
    kc_read_factors(format, false, chunk, slabs, &factors);
    size_t lane = column % KC_LANES;
    kc_expanded room;
    const uint8_t *codes = kc_any_code_planes(format, chunk, slabs, &room) + 4 * (column - lane);
    for (size_t at = 0; at < slabs * KC_SLAB; at += 4) {
        size_t block = at / (unsigned)format.step_len, run = at / (unsigned)format.run;
        float step = factors.steps[block][column], floor = format.has_minimum ? factors.floors[block][column] : 0;
        if (format.scale_bits) step *= (float)factors.scales[run][column];
        if (format.scale_bits && format.has_minimum)
            floor *= (float)(factors.minimum_pairs[run / 2][column] >> (run % 2 * 16) & 0xffff);
        uint8_t group[KC_LANES][4];
        i_store(group, kc_group(codes + at / KC_SLAB * kc_slab_bytes(format), at % KC_SLAB / 4, KC_SLAB_GROUPS,
                                format.code_bits));
        for (size_t i = 0; i < 4; i++) {
            uint8_t code = group[lane][i];
            y[at + i] = step * (float)((format.has_codebook ? format.codebook[code] : code) - format.zero_point) - floor;
        }
    }
}

void kc_embedding_quantized(float *y, const uint32_t *tokens, const void *table, size_t rows, size_t width,
                            kc_format format, kc_work *work) {
    KC_FOR_TILES(row, work, rows) {
        const uint8_t *panel = (const uint8_t *)table + tokens[row] / KC_PANEL * kc_panel_bytes(format, width);
        for (size_t chunk = 0; chunk * KC_CHUNK < width; chunk++)
            decode_chunk(y + row * width + chunk * KC_CHUNK, format, panel + chunk * kc_chunk_bytes(format, KC_SLABS),
                         kc_slabs_in(chunk, width), tokens[row] % KC_PANEL);
    }
}
