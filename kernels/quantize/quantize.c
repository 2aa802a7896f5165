#include "elementwise/tiles.h"
#include "quantize/chunk.h"

void kc_quantize(void *y, const float *x, size_t rows, size_t width, kc_activation_type type, kc_work *work) {
    KC_FOR_ROW_CHUNKS(row, chunk, work, rows, width) {
        size_t at = chunk * KC_CHUNK;
        kc_quantize_chunk(kc_plain_step, type, y, chunk * rows + row, x + row * width + at,
                          kc_min(KC_CHUNK, width - at));
    }
}
