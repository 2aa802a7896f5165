/* A tile is a strip of columns, through all of a segment's rows. */
#include "layout/journal.h"
#include "partition.h"
#include "vector/math.h"

enum { WIDEST_STRIP = 256, NARROWEST_STRIP = 64 };

/* Each pointer is to the strip's first column. Rows lie `width` apart. */
typedef struct {
    float *out, *held;
    const float *fresh, *taps, *bias;
    size_t length, width, count;
} strip;

/* Of the held rows and then the fresh ones. */
KC_INLINE const float *line_at(strip strip, size_t index) {
    return index < strip.length ? strip.held + index * strip.width : strip.fresh + (index - strip.length) * strip.width;
}

/* Makes the fresh row `row` out of the lines up to the one numbered `last`, and then the drafted rows on `path`. */
KC_INLINE void convolve(bool activates, strip strip, size_t row, size_t last, uint32_t path) {
    size_t first = last + (size_t)__builtin_popcount(path) + 1 - strip.length;
    for (; first > last + 1; first--) kc_pop_row(&path);
    for (size_t at = 0; at < strip.count; at += KC_LANES) {
        vf sum = f_load(strip.bias + at);
        uint32_t rest = path;
        for (size_t i = 0; i < strip.length; i++) {
            const float *line = line_at(strip, first + i <= last ? first + i : last + 1 + kc_pop_row(&rest));
            sum = f_fma(f_load(strip.taps + i * strip.width + at), f_load(line + at), sum);
        }
        f_store(strip.out + row * strip.width + at, activates ? kc_silu(sum) : sum);
    }
}

KC_INLINE void hold(strip strip, size_t rows) {
    for (size_t i = 0; rows && i < strip.length; i++)
        memcpy(strip.held + i * strip.width, line_at(strip, rows + i), strip.count * sizeof *strip.held);
}

KC_INLINE void run(bool activates, float *y, const float *x, const float *taps, const float *bias, kc_state state,
                   kc_segments segments, size_t length, size_t width, kc_work *work) {
    size_t columns = WIDEST_STRIP;
    while (columns > NARROWEST_STRIP && segments.count * width < columns * kc_threads(work)) columns /= 2;
    for (const kc_segment *segment = segments.items; segment < segments.items + segments.count; segment++)
        KC_FOR_BLOCKS(block, work, .rows = 1, .width = width, .unit = columns, .size = columns) {
            size_t first = block.first, offset = segment->first_row * width + first, sure = kc_sure_rows(segment);
            float *held = kc_state_of(segment, state);
            strip own = {y + offset, held + first, x + offset, taps + first, bias + first,
                         length, width, block.end - first};
            for (size_t i = 0; !segment->start && i < length; i++)
                memset(own.held + i * width, 0, own.count * sizeof *held);
            for (uint32_t accepted = segment->accepted; accepted;) {
                strip noted = own;
                noted.fresh = kc_journal_entry(held, 1, length, width, 0, kc_pop_row(&accepted)) + first;
                hold(noted, 1);
            }
            for (size_t row = 0; row < sure; row++) convolve(activates, own, row, length + row, 0);
            for (size_t i = 0; i < segment->drafted; i++) {
                convolve(activates, own, sure + i, length + sure - 1, segment->paths[i]);
                memcpy(kc_journal_entry(held, 1, length, width, 0, i) + first, own.fresh + (sure + i) * width,
                       own.count * sizeof *held);
            }
            hold(own, sure);
        }
}

void kc_causal_conv(float *y, const float *x, const float *taps, const float *bias, kc_state state,
                    kc_segments segments, size_t length, size_t width, kc_work *work) {
    run(false, y, x, taps, bias, state, segments, length, width, work);
}

void kc_causal_conv_silu(float *y, const float *x, const float *taps, const float *bias, kc_state state,
                         kc_segments segments, size_t length, size_t width, kc_work *work) {
    run(true, y, x, taps, bias, state, segments, length, width, work);
}
