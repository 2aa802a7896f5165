#include <string.h>

#include "kernel.h"

void kc_select_rows(float *y, const float *x, const uint32_t *indices, size_t selected, size_t width, kc_work *work) {
    KC_FOR_TILES(row, work, selected) memcpy(y + row * width, x + indices[row] * width, width * sizeof *y);
}
