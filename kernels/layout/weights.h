/* Packed weights. docs/kernels.md draws these layouts.
 *
 * quantized_panels.v1: panels of 16 output columns, each a run of chunks of 256 inputs. Everything in a chunk is a
 * line of 64 bytes, in which a column owns 4 bytes. A "group" is 4 consecutive values of each column. Values narrower
 * than a byte are split into a low and a high plane, and several groups share a line of a plane.
 *
 * quantized_pairs.v1: the same, but that codes in planes lie as Arm's matrix instruction takes them: see kc_paired_place.
 *
 * float_panels.v1: panels of 64 output columns, each [input][64]. */
#ifndef KC_WEIGHTS_H
#define KC_WEIGHTS_H

#include "layout/activations.h"
#include "layout/formats.h"
#include "vector/stream.h"
#include "vector/vector.h"

enum { KC_PANEL = 16, KC_FLOAT_PANEL = 64, KC_LINE = 64, KC_SLAB_GROUPS = KC_SLAB / 4 };

KC_INLINE size_t kc_float_bytes(kc_float_type type) { return type == KC_F32 ? 4 : 2; }

KC_INLINE vf kc_load_floats(kc_float_type type, const void *from) {
    return type == KC_F32 ? f_load(from) : type == KC_F16 ? f_load_f16(from) : f_load_bf16(from);
}

KC_INLINE int kc_low_bits(int bits) { return bits >= 8 ? 8 : bits >= 4 ? 4 : bits >= 2 ? 2 : 1; }
KC_INLINE size_t kc_plane_bytes(int groups, int bits) { return (size_t)(groups * bits + 7) / 8 * KC_LINE; }

KC_INLINE size_t kc_planes_bytes(int groups, int bits) {
    return bits ? kc_plane_bytes(groups, kc_low_bits(bits)) + kc_plane_bytes(groups, bits - kc_low_bits(bits)) : 0;
}

/* One group of a plane, moved up to bit `to` of each byte. */
KC_INLINE vi kc_plane_group(const uint8_t *plane, int group, int bits, int to) {
    vi line = i_load(plane + group * bits / 8 * KC_LINE);
    int from = group * bits % 8;
    if (bits == 8) return line;
    line = from > to ? i_shift_right(line, from - to) : from < to ? i_shift_left(line, to - from) : line;
    return i_and(line, i_splat((int32_t)(0x01010101u * (((1u << bits) - 1) << to))));
}

/* One of `groups` groups of `bits`-wide values, a byte each. `planes` points at the first column wanted. */
KC_INLINE vi kc_group(const uint8_t *planes, int group, int groups, int bits) {
    int low = kc_low_bits(bits);
    vi values = kc_plane_group(planes, group, low, 0);
    if (bits == low) return values;
    return i_or(values, kc_plane_group(planes + kc_plane_bytes(groups, low), group, bits - low, low));
}

typedef struct {
    size_t group, column;
} kc_place;

/* Of two groups and four columns, the first group's lanes hold all 8 codes of two columns, and the second's the rest. */
KC_INLINE kc_place kc_paired_place(kc_place own) {
    return (kc_place){.group = own.group / 2 * 2 + own.column % 4 / 2,
                      .column = own.column / 4 * 4 + own.column % 2 * 2 + own.group % 2};
}

/* A chunk is its steps, then the scales and minimums, then the codes. FP16 steps come 16 at a time, each with any 16
 * floors; steps of a byte are a plane. */
KC_INLINE int kc_runs(kc_format format) { return KC_CHUNK / format.run; }
KC_INLINE int kc_scale_groups(kc_format format) { return kc_runs(format) * (1 + format.has_minimum) / 4; }
KC_INLINE size_t kc_step_bytes(kc_format format) { return KC_PANEL * sizeof(uint16_t) * (1 + format.has_minimum); }
KC_INLINE size_t kc_slab_bytes(kc_format format) { return kc_planes_bytes(KC_SLAB_GROUPS, format.code_bits); }

KC_INLINE size_t kc_scales_offset(kc_format format, size_t slabs) {
    size_t steps = slabs * KC_SLAB / (size_t)format.step_len;
    return kc_round_up(steps * (format.step == KC_STEP_F16 ? kc_step_bytes(format) : KC_PANEL), KC_LINE);
}

KC_INLINE size_t kc_codes_offset(kc_format format, size_t slabs) {
    return kc_scales_offset(format, slabs) + kc_planes_bytes(kc_scale_groups(format), format.scale_bits);
}

/* Codes that are not in planes come in whole chunks. layout/expand.h turns them into planes. */
enum { KC_TRIPLE_GROUPS = KC_CHUNK / 16 };

KC_INLINE int kc_index_groups(kc_format format) { return KC_CHUNK / 4 / format.entry_len; }

KC_INLINE size_t kc_codes_bytes(kc_format format, size_t slabs) {
    if (format.coding == KC_IN_PLANES) return slabs * kc_slab_bytes(format);
    if (format.coding == KC_TERNARY) return kc_planes_bytes(KC_TRIPLE_GROUPS, 5) + kc_planes_bytes(KC_TRIPLE_GROUPS, 2);
    return kc_planes_bytes(kc_index_groups(format), format.index_bits) + (format.has_signs ? KC_SLABS * KC_LINE : 0);
}

KC_INLINE size_t kc_chunk_bytes(kc_format format, size_t slabs) {
    return slabs ? kc_codes_offset(format, slabs) + kc_codes_bytes(format, slabs) : 0;
}

KC_INLINE size_t kc_panel_bytes(kc_format format, size_t depth) {
    return depth / KC_CHUNK * kc_chunk_bytes(format, KC_SLABS) + kc_chunk_bytes(format, depth % KC_CHUNK / KC_SLAB);
}

KC_INLINE size_t kc_slabs_in(size_t chunk, size_t depth) {
    return kc_min(KC_SLABS, depth / KC_SLAB - chunk * KC_SLABS);
}

/* All of a chunk but its codes, widened to a lane per column. */
typedef struct {
    _Alignas(KC_LINE) float steps[16][KC_PANEL];
    float floors[KC_SLABS][KC_PANEL];
    int32_t scales[16][KC_PANEL];
    int32_t minimum_pairs[8][KC_PANEL]; /* runs 2i and 2i + 1 as 16-bit halves */
} kc_factors;

/* Step number `index` of a chunk, for a vector of columns. */
KC_INLINE vf kc_step_at(kc_format format, const uint8_t *chunk, size_t index, int column) {
    if (format.step == KC_STEP_F16) {
        vf step = f_load_f16((const uint16_t *)(chunk + index * kc_step_bytes(format)) + column);
        return format.halvings ? f_mul(step, f_splat(1 / (float)(1 << format.halvings))) : step;
    }
    vi byte = i_byte(i_load(chunk + index / 4 * KC_LINE + 4 * column), (int)index % 4);
    if (format.step == KC_STEP_POWER_OF_TWO) /* the second term is the larger for the two subnormal steps */
        return f_from_bits(i_max(i_shift_left(i_add(byte, i_splat(-1)), 23), i_shift_left(i_add(byte, i_splat(1)), 21)));
    vf normal = f_from_bits(i_add(i_shift_left(byte, 20), i_splat(119 << 23))), whole = f_from_int(byte);
    return f_if_less(whole, f_splat(8), f_mul(whole, f_splat(0x1p-10f)), normal);
}

/* With `doubled`, each scale stands in both 16-bit halves of its lane. */
KC_INLINE void kc_read_factors(kc_format format, bool doubled, const uint8_t *chunk, size_t slabs,
                               kc_factors *factors) {
    for (int column = 0; column < KC_PANEL; column += KC_LANES) {
        size_t steps = slabs * KC_SLAB / (size_t)format.step_len;
        for (size_t first = 0; first < steps; first += 4)
            KC_UNROLL for (size_t i = 0; i < 4; i++) {
                size_t index = first + i;
                if (index >= steps) break;
                f_store(&factors->steps[index][column], kc_step_at(format, chunk, index, column));
                const uint16_t *floors = (const uint16_t *)(chunk + index * kc_step_bytes(format)) + KC_PANEL;
                if (format.has_minimum) f_store(&factors->floors[index][column], f_load_f16(floors + column));
            }
        if (!format.scale_bits) continue;
        const uint8_t *planes = chunk + kc_scales_offset(format, slabs) + 4 * column;
        int groups = kc_runs(format) / 4;
        KC_UNROLL for (int group = 0; group < groups; group++) {
            vi scales = kc_group(planes, group, kc_scale_groups(format), format.scale_bits);
            if (format.has_odd_scales) scales = i_add(i_add(scales, scales), i_splat(0x01010101));
            KC_UNROLL for (int i = 0; i < 4; i++)
                i_store(&factors->scales[4 * group + i][column],
                        doubled ? i_halves(scales, i, i, format.scale_zero_point)
                                : i_add(i_byte(scales, i), i_splat(-format.scale_zero_point)));
            if (!format.has_minimum) continue;
            vi minimums = kc_group(planes, groups + group, kc_scale_groups(format), format.scale_bits);
            KC_UNROLL for (int i = 0; i < 2; i++)
                i_store(&factors->minimum_pairs[2 * group + i][column], i_halves(minimums, 2 * i, 2 * i + 1, 0));
        }
    }
}

#endif
