#include "elementwise/tiles.h"
#include "vector/math.h"

enum { STRIP = 64 };

KC_INLINE bool reaches(const uint32_t *positions, size_t rows, size_t row, size_t back) {
    return row < rows && back <= kc_min(row, positions[row]);
}

void kc_packed_conv(float *y, const float *x, const float *taps, const uint32_t *positions, size_t rows, size_t length,
                    size_t width, bool reversed, kc_work *work) {
    KC_FOR_ROWS(row, work, rows, width) {
        float *out = memset(y + row * width, 0, width * sizeof *y);
        for (size_t tap = 0; tap < length; tap++) {
            size_t back = length - 1 - tap;
            if (!reaches(positions, rows, reversed ? row + back : row, back)) continue;
            const float *other = x + (reversed ? row + back : row - back) * width;
            KC_FOR_VECTORS(width) KC_STORE(out, f_fma(KC_LOAD(taps + tap * width), KC_LOAD(other), KC_LOAD(out)));
        }
    }
}

void kc_add_taps_gradient(float *sum, const float *dy, const float *x, const uint32_t *positions, size_t rows,
                          size_t length, size_t width, kc_work *work) {
    KC_FOR_TILES(strip, work, kc_ceil_div(width, STRIP))
        for (size_t first = strip * STRIP, row = 0; row < rows; row++)
            for (size_t back = 0; back < length && reaches(positions, rows, row, back); back++) {
                float *own = sum + (length - 1 - back) * width + first;
                const float *later = dy + row * width + first, *earlier = x + (row - back) * width + first;
                KC_FOR_VECTORS(kc_min(STRIP, width - first))
                    KC_STORE(own, f_fma(KC_LOAD(later), KC_LOAD(earlier), KC_LOAD(own)));
            }
}
