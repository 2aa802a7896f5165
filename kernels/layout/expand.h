/* The codes of a chunk as slabs of planes, however they are stored.
 *
 * On a grid, a chunk has planes of indices, and then any signs: a line for each slab, with its even groups first.
 * Ternary codes would fill planes of 2 bits. Three of the four in each such byte are stored as one number of 5 bits. */
#ifndef KC_EXPAND_H
#define KC_EXPAND_H

#include "layout/weights.h"

enum { KC_SLAB_LINES = KC_SLAB_GROUPS / 2 };

/* Room for codes of 4 bits. */
typedef struct {
    _Alignas(KC_LINE) uint32_t lines[KC_SLABS * KC_SLAB_LINES][KC_PANEL];
} kc_expanded;

KC_INLINE void kc_expand_ternary(const uint8_t *stored, kc_expanded *out) {
    /* The three fields of each number below 16; and what changes if it is 16 more. */
    static const int8_t LOWER[16] = {0, 1, 2, 4, 5, 6, 8, 9, 10, 16, 17, 18, 20, 21, 22, 24};
    static const int8_t CHANGE[16] = {25, 27, 34, 37, 39, 34, 45, 47, 34, 57, 59}, MASK[16] = {0, -1};
    const uint8_t *tops = stored + kc_plane_bytes(KC_TRIPLE_GROUPS, 4), *fourths = stored + kc_planes_bytes(KC_TRIPLE_GROUPS, 5);
    for (int at = 0; at < KC_LINE; at += 4 * KC_LANES)
        KC_UNROLL for (int line = 0; line < KC_TRIPLE_GROUPS; line++) {
            vi low = kc_plane_group(stored + at, line, 4, 0), top = kc_plane_group(tops + at, line, 1, 0);
            vi three = i_xor(i_look_up(LOWER, low), i_and(i_look_up(CHANGE, low), i_look_up(MASK, top)));
            i_store(&out->lines[line][at / 4], i_or(three, kc_plane_group(fourths + at, line, 2, 6)));
        }
}

/* For each group, the indices 0 and 2 of each column, and then 1 and 3. */
typedef uint16_t kc_wide_indices[KC_CHUNK / 16][2][KC_PANEL][2];

KC_INLINE void kc_widen_indices(kc_format format, const uint8_t *stored, kc_wide_indices wide) {
    const vi even = i_splat(0x00ff00ff);
    const uint8_t *tops = stored + kc_plane_bytes(kc_index_groups(format), 8);
    for (int at = 0; at < KC_LINE; at += 4 * KC_LANES)
        KC_UNROLL for (int group = 0; group < kc_index_groups(format); group++) {
            vi low = i_load(stored + group * KC_LINE + at), high = kc_plane_group(tops + at, group, format.index_bits - 8, 0);
            vi low_even = i_and(low, even), high_even = i_and(high, even);
            i_store(wide[group][0][at / 4], i_or(low_even, i_shift_left(high_even, 8)));
            i_store(wide[group][1][at / 4], i_or(i_shift_right(i_xor(low, low_even), 8), i_xor(high, high_even)));
        }
}

/* The look-ups are scalar, since a vector gather is slower on many CPUs. */
KC_INLINE void kc_expand_grid(kc_format format, const uint8_t *stored, kc_expanded *out) {
    _Alignas(KC_LINE) kc_wide_indices wide;
    if (format.index_bits > 8) kc_widen_indices(format, stored, wide);
    _Pragma("GCC unroll 1") for (int group = 0; group < kc_index_groups(format); group++) {
        const uint8_t *narrow = stored + group * KC_LINE;
        const uint16_t *widened = (const uint16_t *)wide[group];
        uint32_t *lines = (uint32_t *)out->lines + group * format.entry_len / 2 * KC_PANEL;
        __asm__("" : "+r"(narrow), "+r"(widened), "+r"(lines)); /* or each address would be worked out anew */
        KC_UNROLL for (int column = 0; column < KC_PANEL; column++) {
            uint32_t entries[4];
            KC_UNROLL for (int i = 0; i < 4; i++) {
                size_t index = format.index_bits > 8 ? widened[(i % 2 * KC_PANEL + column) * 2 + i / 2] : narrow[4 * column + i];
                entries[i] = format.grid[index];
                __asm__("" : "+r"(entries[i])); /* keeps the compiler from building vectors lane by lane */
            }
            KC_UNROLL for (int i = 0; i < format.entry_len / 2; i++)
                lines[i * KC_PANEL + column] = format.entry_len == 8 ? entries[i] : entries[2 * i] | entries[2 * i + 1] << 4;
        }
    }
    if (!format.has_signs) return;
    const uint8_t *signs = stored + kc_planes_bytes(kc_index_groups(format), format.index_bits);
    for (int slab = 0; slab < KC_SLABS; slab++)
        for (int at = 0; at < KC_LINE; at += 4 * KC_LANES)
            KC_UNROLL for (int line = 0; line < KC_SLAB_LINES; line++) {
                uint32_t *to = &out->lines[slab * KC_SLAB_LINES + line][at / 4];
                vi own = i_and(i_shift_left(i_load(signs + slab * KC_LINE + at), 3 - line), i_splat((int32_t)0x88888888u));
                i_store(to, i_or(i_load(to), own));
            }
}

/* They lie in the chunk itself, or in `room`. `format` is a constant. */
KC_INLINE const uint8_t *kc_code_planes(kc_format format, const uint8_t *chunk, size_t slabs, kc_expanded *room) {
    const uint8_t *stored = chunk + kc_codes_offset(format, slabs);
    if (format.coding == KC_IN_PLANES) return stored;
    if (format.coding == KC_ON_GRID) kc_expand_grid(format, stored, room);
    else kc_expand_ternary(stored, room);
    return (const uint8_t *)room;
}

/* The same for any `format`. */
static __attribute__((noinline, unused)) const uint8_t *kc_any_code_planes(kc_format format, const uint8_t *chunk,
                                                                           size_t slabs, kc_expanded *room) {
    if (format.coding != KC_ON_GRID) return kc_code_planes(format, chunk, slabs, room);
    if (format.entry_len == 8) return format.entry_len = 8, kc_code_planes(format, chunk, slabs, room);
    return format.entry_len = 4, kc_code_planes(format, chunk, slabs, room);
}

#endif
