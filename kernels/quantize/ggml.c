#include "elementwise/tiles.h"
#include "quantize/chunk.h"

static float step(int count, float largest) {
    uint16_t rounded[KC_LANES];
    f_store_f16(rounded, f_splat(largest / 127));
    return count == 32 ? f_first(f_load_f16(rounded)) : 1 / (127 / largest);
}

void kc_quantize_ggml(void *y, const float *x, size_t rows, size_t width, kc_activation_type type, kc_work *work) {
    KC_FOR_ROW_CHUNKS(row, chunk, work, rows, width) {
        size_t at = chunk * KC_CHUNK;
        kc_quantize_chunk(step, type, y, chunk * rows + row, x + row * width + at, kc_min(KC_CHUNK, width - at));
    }
}
