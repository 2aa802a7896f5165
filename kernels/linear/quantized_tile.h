/* The innermost loop of every quantized product: a few rows by a few vectors of columns, over one chunk.
 * All arguments that choose a shape or a format are constants, so each use compiles to straight-line code. */
#ifndef KC_QUANTIZED_TILE_H
#define KC_QUANTIZED_TILE_H

#include "layout/weights.h"

enum { MAX_ROWS = 8, MAX_VECTORS = 4, UNPACKED_SLAB = KC_SLAB_GROUPS * KC_LINE };

typedef struct {
    kc_format format;
    int rows, vectors;
    bool packed;                /* the codes are in the weight file, not unpacked in scratch */
    const uint8_t *codes;       /* of the first panel; unpacked panels follow each other */
    const kc_factors *factors;  /* one for each panel */
    int column;                 /* the first, counted from the first panel */
    size_t slabs;
    const void *x;              /* the first row's record */
    float *sums;                /* [row][stride], from the first panel's first column */
    size_t stride;
} quantized_tile;

#define EACH_ROW(tile) KC_UNROLL for (int r = 0; r < (tile).rows; r++)
#define EACH_VECTOR(tile) KC_UNROLL for (int v = 0; v < (tile).vectors; v++)
#define EACH_OUTPUT(tile) EACH_ROW(tile) EACH_VECTOR(tile)

#define PANEL_OF(tile, v) (((tile).column + (v) * KC_LANES) / KC_PANEL)
#define LANE_OF(tile, v) (((tile).column + (v) * KC_LANES) % KC_PANEL)
#define FACTOR(tile, v, field, index) (&(tile).factors[PANEL_OF(tile, v)].field[index][LANE_OF(tile, v)])
#define SUM(tile, r, v) ((tile).sums + (size_t)(r) * (tile).stride + (tile).column + (v) * KC_LANES)

/* Whether weights span all 8 bits once unpacked. */
KC_INLINE bool is_wide(kc_format format) { return format.code_bits == 8 || format.has_codebook; }
/* The unpacked byte that stands for zero. Its share of a dot product is taken off with the activations' sum. */
KC_INLINE int zero_byte(kc_format format) { return is_wide(format) ? KC_WIDE_ZERO : format.zero_code; }
KC_INLINE size_t record_bytes(kc_format format) { return format.block == 32 ? sizeof(kc_q8x32) : sizeof(kc_q8x256); }

KC_INLINE vi unpack_group(kc_format format, const uint8_t *slab, int group) {
    const vi top_bits = i_splat((int32_t)0x80808080u);
    vi codes = kc_group(slab, group, KC_SLAB_GROUPS, format.code_bits);
    if (format.has_codebook) return KC_WIDE_ZERO ? i_xor(i_look_up(KC_CODEBOOK, codes), top_bits) : i_look_up(KC_CODEBOOK, codes);
    return format.code_bits == 8 && !KC_WIDE_ZERO ? i_xor(codes, top_bits) : codes;
}

KC_INLINE vi weight_group(quantized_tile tile, size_t slab, int group, int v) {
    const uint8_t *codes = tile.codes + 4 * LANE_OF(tile, v);
    if (tile.packed) return unpack_group(tile.format, codes + slab * kc_slab_bytes(tile.format), group);
    return i_load(codes + ((size_t)PANEL_OF(tile, v) * KC_SLABS + slab) * UNPACKED_SLAB + group * KC_LINE);
}

/* Minus the zero byte times the sum of one run of a row's activations. */
KC_INLINE vi zero_correction(quantized_tile tile, int r, size_t run) {
    kc_format format = tile.format;
    if (!zero_byte(format)) return i_splat(0);
    vi negated_sum;
    if (format.block == 32) {
        negated_sum = i_splat(((const kc_q8x32 *)tile.x)[r].negated_sums[run]);
    } else {
        const int32_t *sums = ((const kc_q8x256 *)tile.x)[r].negated_sums_of_16;
        negated_sum = format.run == 16 ? i_splat(sums[run]) : i_add(i_splat(sums[2 * run]), i_splat(sums[2 * run + 1]));
    }
    return i_shift_left(negated_sum, __builtin_ctz((unsigned)zero_byte(format)));
}

KC_INLINE void dot_groups(quantized_tile tile, size_t slab, int first, int count, vi dots[MAX_ROWS][MAX_VECTORS]) {
    KC_UNROLL for (int i = 0; i < count; i++) {
        vi weights[MAX_VECTORS];
        EACH_VECTOR(tile) weights[v] = weight_group(tile, slab, first + i, v);
        EACH_ROW(tile) {
            const uint8_t *codes = (const uint8_t *)tile.x + (size_t)r * record_bytes(tile.format);
            vi x = i_splat_from(codes + slab * KC_SLAB + 4 * (first + i));
            EACH_VECTOR(tile)
                dots[r][v] = is_wide(tile.format) ? i_dot_wide(dots[r][v], weights[v], x) : i_dot(dots[r][v], weights[v], x);
        }
    }
}

/* Adds one run's exact dot products to `totals`, times the run's scale if the format has one. */
KC_INLINE void add_run(quantized_tile tile, size_t slab, int run_in_slab, vi totals[MAX_ROWS][MAX_VECTORS]) {
    kc_format format = tile.format;
    int groups = format.run / 4, first = run_in_slab * groups;
    size_t run = slab * (size_t)(KC_SLAB / format.run) + (size_t)run_in_slab;
    vi dots[MAX_ROWS][MAX_VECTORS];
#define SCALE(v) (format.scale_bits ? i_load(FACTOR(tile, v, scales, run)) : i_splat(1))
    if (KC_DOT_IS_16_BIT && !is_wide(format)) {
        int fit = INT16_MAX / (2 * 127 << format.code_bits), batch = fit < groups ? fit : groups;
        KC_UNROLL for (int done = 0; done < groups; done += batch) {
            EACH_OUTPUT(tile) dots[r][v] = i_splat(0);
            dot_groups(tile, slab, first + done, batch, dots);
            EACH_OUTPUT(tile) totals[r][v] = i_dot_finish(totals[r][v], dots[r][v], SCALE(v));
        }
        if (!zero_byte(format)) return;
        EACH_OUTPUT(tile) dots[r][v] = zero_correction(tile, r, run);
    } else {
        EACH_OUTPUT(tile) dots[r][v] = zero_correction(tile, r, run);
        dot_groups(tile, slab, first, groups, dots);
    }
    EACH_OUTPUT(tile) totals[r][v] = i_add(totals[r][v], format.scale_bits ? i_mul(dots[r][v], SCALE(v)) : dots[r][v]);
#undef SCALE
}

KC_INLINE void prefetch_slab(quantized_tile tile, size_t slab) {
    size_t stride = kc_ceil_div(kc_chunk_bytes(tile.format, KC_SLABS), KC_SLABS);
    if (!tile.packed) return;
    KC_UNROLL for (size_t line = 0; line < stride; line += KC_CACHE_LINE)
        kc_prefetch(tile.codes, KC_PREFETCH_BYTES + slab * stride + line);
}

/* linear.blocks_of_32.v1 */
KC_INLINE void add_small_blocks(quantized_tile tile) {
    const kc_q8x32 *x = tile.x;
    vf sums[MAX_ROWS][MAX_VECTORS];
    EACH_OUTPUT(tile) sums[r][v] = f_load(SUM(tile, r, v));
    _Pragma("GCC unroll 1") for (size_t slab = 0; slab < tile.slabs; slab++) {
        vi totals[MAX_ROWS][MAX_VECTORS];
        EACH_OUTPUT(tile) totals[r][v] = i_splat(0);
        prefetch_slab(tile, slab);
        add_run(tile, slab, 0, totals);
        EACH_OUTPUT(tile) {
            vf x_step = f_splat(x[r].steps[slab]);
            sums[r][v] = f_fma(f_from_int(totals[r][v]), f_mul(f_load(FACTOR(tile, v, steps, slab)), x_step), sums[r][v]);
            if (!tile.format.has_minimum) continue;
            vf negated_sum = f_mul(f_from_int(i_splat(x[r].negated_sums[slab])), x_step);
            sums[r][v] = f_fma(f_load(FACTOR(tile, v, floors, slab)), negated_sum, sums[r][v]);
        }
    }
    EACH_OUTPUT(tile) f_store(SUM(tile, r, v), sums[r][v]);
}

/* linear.blocks_of_256.v1 */
KC_INLINE void add_large_block(quantized_tile tile) {
    const kc_q8x256 *x = tile.x;
    kc_format format = tile.format;
    vi totals[MAX_ROWS][MAX_VECTORS];
    EACH_OUTPUT(tile) totals[r][v] = i_splat(0);
    _Pragma("GCC unroll 1") for (size_t slab = 0; slab < KC_SLABS; slab++) {
        prefetch_slab(tile, slab);
        KC_UNROLL for (int run = 0; run < KC_SLAB / format.run; run++) add_run(tile, slab, run, totals);
    }
    EACH_OUTPUT(tile) {
        vf block = f_mul(f_from_int(totals[r][v]), f_load(FACTOR(tile, v, steps, 0)));
        if (format.has_minimum) {
            const int16_t *run_sums = format.run == 16 ? x[r].sums_of_16 : x[r].sums_of_32;
            vi lowered = i_splat(0);
            KC_UNROLL for (int pair = 0; pair < kc_runs(format) / 2; pair++)
                lowered = i_dot_halves(lowered, i_load(FACTOR(tile, v, minimum_pairs, pair)), i_splat_from(run_sums + 2 * pair));
            vf negated_floor = f_from_bits(i_xor(f_bits(f_load(FACTOR(tile, v, floors, 0))), i_splat(INT32_MIN)));
            block = f_fma(f_from_int(lowered), negated_floor, block);
        }
        f_store(SUM(tile, r, v), f_fma(block, f_splat(x[r].step), f_load(SUM(tile, r, v))));
    }
}

KC_INLINE void add_chunk(quantized_tile tile) {
    if (tile.format.block == 32) add_small_blocks(tile);
    else add_large_block(tile);
}

#endif
