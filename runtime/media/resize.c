/* Resizes to the bytes that Pillow 13 gives: one axis at a time, with 22-bit weights and whole bytes in between. */
#include <math.h>
#include <stdlib.h>

#include "kernel.h"
#include "media/image.h"

enum { BITS = 22, HALF = 1 << (BITS - 1), RUN = 256 };

/* sin(pi x) / (pi x), from a Taylor series around the nearest whole x, so that it is the same on every platform. */
static double sinc(double x) {
    const double pi = 0x1.921fb54442d18p1;
    double whole = rint(x), angle = (x - whole) * pi, series = 1;
    for (int n = 24; n; n -= 2) series = 1 - series * angle * angle / (n * (n + 1));
    return x == 0 ? 1 : ((long)whole % 2 ? -series : series) * angle / (x * pi);
}

static double response(kc_filter filter, double x) {
    x = fabs(x);
    if (filter == KC_LANCZOS) return x < 3 ? sinc(x) * sinc(x / 3) : 0;
    if (filter == KC_BILINEAR) return x < 1 ? 1 - x : 0;
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/* The pixels along one axis that make up a new one. */
typedef struct {
    int32_t first, count, weights[];
} taps;

static double stretch_of(size_t from, size_t to) { return from > to ? (double)from / (double)to : 1; }
static double reach_of(kc_filter filter) { return filter == KC_LANCZOS ? 3 : filter == KC_BICUBIC ? 2 : 1; }

static void find_taps(taps *out, size_t index, size_t from, size_t to, kc_filter filter) {
    double centre = ((double)index + 0.5) * ((double)from / (double)to), stretch = stretch_of(from, to);
    double reach = reach_of(filter) * stretch, shrink = 1 / stretch, total = 0;
    out->first = (int32_t)fmax(centre - reach + 0.5, 0);
    out->count = (int32_t)fmin(centre + reach + 0.5, (double)from) - out->first;
    for (int32_t i = 0; i < out->count; i++) total += response(filter, (i + out->first - centre + 0.5) * shrink);
    for (int32_t i = 0; i < out->count; i++) {
        double weight = response(filter, (i + out->first - centre + 0.5) * shrink) / total * (1 << BITS);
        out->weights[i] = (int32_t)(weight < 0 ? weight - 0.5 : weight + 0.5);
    }
}

KC_INLINE uint8_t to_byte(int32_t sum) { return sum < 0 ? 0 : sum >= 256 << BITS ? 255 : (uint8_t)(sum >> BITS); }

static void mix_across(uint8_t *out, const uint8_t *row, const taps *mix) {
    int32_t red = HALF, green = HALF, blue = HALF;
    const uint8_t *pixel = row + 3 * mix->first;
    for (int32_t i = 0; i < mix->count; i++, pixel += 3)
        red += pixel[0] * mix->weights[i], green += pixel[1] * mix->weights[i], blue += pixel[2] * mix->weights[i];
    out[0] = to_byte(red), out[1] = to_byte(green), out[2] = to_byte(blue);
}

/* With a constant `count` the compiler uses vectors. */
KC_INLINE void mix_down(uint8_t *restrict out, const uint8_t *column, size_t stride, const taps *mix, size_t count) {
    int32_t sums[RUN];
    for (size_t at = 0; at < count; at++) sums[at] = HALF;
    column += (size_t)mix->first * stride;
    for (int32_t i = 0; i < mix->count; i++, column += stride)
        for (size_t at = 0; at < count; at++) sums[at] += column[at] * mix->weights[i];
    for (size_t at = 0; at < count; at++) out[at] = to_byte(sums[at]);
}

static uint8_t *resize_axis(kc_pixels image, bool down, size_t to, kc_filter filter) {
    size_t from = down ? image.height : image.width, stride = 3 * image.width;
    size_t words = 2 + 2 * (size_t)ceil(reach_of(filter) * stretch_of(from, to)) + 1;
    int32_t *all = malloc(to * words * sizeof *all);
    uint8_t *out = all ? malloc(3 * to * (down ? image.width : image.height)) : NULL;
    for (size_t i = 0; out && i < to; i++) find_taps((taps *)(all + i * words), i, from, to, filter);
    for (size_t y = 0; out && !down && y < image.height; y++)
        for (size_t x = 0; x < to; x++)
            mix_across(out + 3 * (y * to + x), image.rgb + y * stride, (taps *)(all + x * words));
    for (size_t y = 0; out && down && y < to; y++)
        for (size_t at = 0; at < stride; at += RUN) {
            const taps *mix = (taps *)(all + y * words);
            if (at + RUN <= stride) mix_down(out + y * stride + at, image.rgb + at, stride, mix, RUN);
            else mix_down(out + y * stride + at, image.rgb + at, stride, mix, stride - at);
        }
    free(all);
    return out;
}

uint8_t *kc_resize(kc_pixels image, size_t width, size_t height, kc_filter filter) {
    if (width == image.width) return resize_axis(image, true, height, filter);
    if (height == image.height) return resize_axis(image, false, width, filter);
    /* Across goes first, unless the image loses more than twice as many rows as columns. */
    bool down = kc_excess(image.height, height) > 2 * kc_excess(image.width, width);
    uint8_t *half = resize_axis(image, down, down ? height : width, filter);
    kc_pixels between = {half, down ? image.width : width, down ? height : image.height};
    uint8_t *both = half ? resize_axis(between, !down, down ? width : height, filter) : NULL;
    free(half);
    return both;
}
