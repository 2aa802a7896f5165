/* A tile is a strip of columns, through all of a segment's rows. */
#include "vector/math.h"

enum { STRIP = 256 };

void kc_causal_conv_silu(float *y, const float *x, const float *taps, const float *bias, kc_state state,
                         kc_segments segments, size_t length, size_t width, kc_work *work) {
    for (const kc_segment *segment = segments.items; segment < segments.items + segments.count; segment++)
        KC_FOR_TILES(tile, work, kc_ceil_div(width, STRIP)) {
            size_t first = tile * STRIP, count = kc_min(STRIP, width - first), rows = segment->rows;
            float *held = (float *)kc_state_of(segment, state) + first, *out = y + segment->first_row * width + first;
            const float *fresh = x + segment->first_row * width + first;
            for (size_t i = 0; !segment->start && i < length; i++) memset(held + i * width, 0, count * sizeof *held);
/* The held rows, then the fresh ones. */
#define LINE(index) ((index) < length ? held + (index) * width : fresh + ((index) - length) * width)
            for (size_t row = 0; row < rows; row++)
                for (size_t at = 0; at < count; at += KC_LANES) {
                    vf sum = f_load(bias + first + at);
                    for (size_t i = 0; i < length; i++)
                        sum = f_fma(f_load(taps + i * width + first + at), f_load(LINE(row + 1 + i) + at), sum);
                    f_store(out + row * width + at, kc_silu(sum));
                }
            for (size_t i = 0; i < length; i++) memcpy(held + i * width, LINE(rows + i), count * sizeof *held);
#undef LINE
        }
}
