#include "elementwise/tiles.h"
#include "vector/vector.h"

typedef struct {
    vf first, second;
} pair;

KC_INLINE pair rotate(bool back, pair x, const float *cosines, size_t pairs, size_t at) {
    vf cosine = f_load_some(cosines + at, pairs - at), sine = f_load_some(cosines + pairs + at, pairs - at);
    if (back) sine = f_mul(sine, f_splat(-1));
    return (pair){f_sub(f_mul(x.first, cosine), f_mul(x.second, sine)),
                  f_add(f_mul(x.second, cosine), f_mul(x.first, sine))};
}

KC_INLINE void rotate_halves(bool back, float *y, const float *x, const float *cosines, size_t pairs) {
    for (size_t at = 0; at < pairs; at += KC_LANES) {
        pair halves = {f_load_some(x + at, pairs - at), f_load_some(x + pairs + at, pairs - at)};
        pair turned = rotate(back, halves, cosines, pairs, at);
        f_store_some(y + at, turned.first, pairs - at);
        f_store_some(y + pairs + at, turned.second, pairs - at);
    }
}

/* Whole vectors go through fixed-length loops, which compilers turn into shuffles. */
KC_INLINE void rotate_neighbours(bool back, float *y, const float *x, const float *cosines, size_t pairs, size_t at,
                                 size_t count) {
    float first[KC_LANES] = {0}, second[KC_LANES] = {0};
    for (size_t i = 0; i < count; i++) first[i] = x[2 * (at + i)], second[i] = x[2 * (at + i) + 1];
    pair turned = rotate(back, (pair){f_load(first), f_load(second)}, cosines, pairs, at);
    f_store(first, turned.first);
    f_store(second, turned.second);
    for (size_t i = 0; i < count; i++) y[2 * (at + i)] = first[i], y[2 * (at + i) + 1] = second[i];
}

#define OPERANDS                                                                                                  \
    float *y, const float *x, const float *rotations, size_t rows, size_t width, size_t head_size, size_t pairs, \
        bool adjacent, kc_work *work

KC_INLINE void rotate_rows(bool back, OPERANDS) {
    KC_FOR_RUNS(row, head, work, rows, width, head_size) {
        const float *cosines = rotations + 2 * row * pairs;
        if (adjacent) {
            size_t at = 0;
            for (; at + KC_LANES <= pairs; at += KC_LANES)
                rotate_neighbours(back, y + head, x + head, cosines, pairs, at, KC_LANES);
            if (at < pairs) rotate_neighbours(back, y + head, x + head, cosines, pairs, at, pairs - at);
        } else {
            rotate_halves(back, y + head, x + head, cosines, pairs);
        }
        for (size_t at = head + 2 * pairs; at < head + head_size; at++) y[at] = x[at];
    }
}

void kc_rope(OPERANDS) { rotate_rows(false, y, x, rotations, rows, width, head_size, pairs, adjacent, work); }
void kc_rope_gradient(OPERANDS) { rotate_rows(true, y, x, rotations, rows, width, head_size, pairs, adjacent, work); }
