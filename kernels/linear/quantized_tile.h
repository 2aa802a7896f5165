/* The innermost loop of every quantized product: a few rows by a few vectors of columns, over one chunk.
 * All arguments that choose a shape or a format are constants, so each use compiles to straight-line code. */
#ifndef KC_QUANTIZED_TILE_H
#define KC_QUANTIZED_TILE_H

#include "layout/expand.h"

enum { MAX_ROWS = 8, MAX_VECTORS = 8, UNPACKED_SLAB = KC_SLAB_GROUPS * KC_LINE };

typedef struct {
    kc_factors stored;
    int32_t offset_pairs[8][KC_PANEL]; /* late_offset times the scales of runs 2i and 2i + 1, as 16-bit halves */
} tile_factors;

/* What a tile of many rows makes of one row's chunk beforehand, where dot products gather in 16 bits. */
typedef union {
    _Alignas(KC_LINE) int32_t starts[KC_CHUNK / 4]; /* if it is centred: for each group, that of its batch */
    int16_t halves[KC_CHUNK];                       /* if it multiplies halves: the codes */
} prepared_row;

typedef struct {
    kc_format format;
    int rows, vectors;
    bool packed;                /* the codes are in the weight file, not unpacked in scratch */
    bool keeps;                 /* it leaves its part of one panel's codes in `unpacked`, for later tiles */
    uint8_t *unpacked;
    kc_stream *stream;          /* what fetches the codes, or NULL */
    const uint8_t *codes;       /* of the first panel */
    size_t panel_step;          /* bytes to the next one's */
    const tile_factors *factors; /* one for each panel */
    int column;                 /* the first, counted from the first panel */
    size_t slabs;
    const void *x;              /* the first row's record */
    const prepared_row *prepared; /* one for each row, if it `is_prepared` */
    bool is_prepared;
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
KC_INLINE bool is_wide(kc_format format) { return format.largest == 255; }
/* Whether dot products gather in 16-bit halves, each of which is then scaled. */
KC_INLINE bool sums_in_halves(kc_format format) { return KC_DOT_IS_16_BIT && !is_wide(format); }
/* The unpacked byte that stands for zero. Its share of a dot product is taken off with the activations' sum. */
KC_INLINE int zero_byte(kc_format format) { return is_wide(format) ? KC_WIDE_ZERO : format.zero_point; }
KC_INLINE size_t record_bytes(kc_format format) { return format.block == 32 ? sizeof(kc_q8x32) : sizeof(kc_q8x256); }

/* How many groups a 16-bit sum can take of weights up to this magnitude. */
KC_INLINE int batch_for(kc_format format, int magnitude) {
    int fit = 1 << (31 - __builtin_clz(INT16_MAX / (2 * 127u * (unsigned)magnitude) | 1));
    return fit < format.run / 4 ? fit : format.run / 4;
}

KC_INLINE int centred_batch(kc_format format) {
    int above = format.largest - format.zero_point;
    return batch_for(format, above > format.zero_point ? above : format.zero_point);
}

/* Sums wrap, so one that starts at minus the zero byte's share need only hold the true products. That pays where it
 * makes the batches longer, or where a record lacks the sums of runs. */
KC_INLINE bool gains_by_centring(kc_format format) {
    bool lacks_sums = format.block == KC_SLAB && format.run < KC_SLAB;
    return sums_in_halves(format) && (centred_batch(format) > batch_for(format, format.largest) || lacks_sums);
}

/* Moving signs takes the multipliers' time, so wide weights go faster as 16-bit numbers. */
KC_INLINE bool gains_by_halves(kc_format format) { return KC_DOT_IS_16_BIT && is_wide(format); }

KC_INLINE bool is_centred(quantized_tile tile) { return tile.is_prepared && gains_by_centring(tile.format); }

KC_INLINE vi unpack_group(kc_format format, const uint8_t *slab, int group) {
    const vi top_bits = i_splat((int32_t)0x80808080u);
    vi codes = kc_group(slab, group, KC_SLAB_GROUPS, format.code_bits);
    if (format.has_codebook)
        return KC_WIDE_ZERO != 0 && is_wide(format) ? i_xor(i_look_up(format.codebook, codes), top_bits) : i_look_up(format.codebook, codes);
    return format.code_bits == 8 && !KC_WIDE_ZERO ? i_xor(codes, top_bits) : codes;
}

KC_INLINE vi weight_group(quantized_tile tile, size_t slab, int group, int v) {
    const uint8_t *codes = tile.codes + (size_t)PANEL_OF(tile, v) * tile.panel_step + 4 * LANE_OF(tile, v);
    size_t unpacked_at = slab * UNPACKED_SLAB + (size_t)group * KC_LINE;
    if (!tile.packed) return i_load(codes + unpacked_at);
    vi weights = unpack_group(tile.format, codes + slab * kc_slab_bytes(tile.format), group);
    if (tile.keeps) i_store(tile.unpacked + unpacked_at + 4 * LANE_OF(tile, v), weights);
    return weights;
}

/* Whether a run's dot product is scaled as a 16-bit number. It may need its codes centred on zero to fit. */
KC_INLINE bool scales_as_half(kc_format format) {
    return KC_MUL_IS_SLOW && !KC_DOT_IS_16_BIT && format.scale_bits && !format.has_codebook &&
           format.run * 127 << (format.code_bits - 1) <= INT16_MAX;
}

KC_INLINE int centre(kc_format format) {
    return scales_as_half(format) && format.run * 127 << format.code_bits > INT16_MAX ? KC_CENTRE : 0;
}

/* What a block of 256 still lacks after its dot products, in multiples of scale * activation. */
KC_INLINE int late_offset(kc_format format) { return format.block == KC_CHUNK ? centre(format) - zero_byte(format) : 0; }

KC_INLINE void read_tile_factors(kc_format format, const uint8_t *chunk, size_t slabs, tile_factors *factors) {
    kc_read_factors(format, sums_in_halves(format), chunk, slabs, &factors->stored);
    if (!late_offset(format) || !format.scale_bits) return;
    for (int column = 0; column < KC_PANEL; column += KC_LANES)
        KC_UNROLL for (int pair = 0; pair < kc_runs(format) / 2; pair++) {
            vi halves[2];
            KC_UNROLL for (int i = 0; i < 2; i++) {
                int32_t *scale = &factors->stored.scales[2 * pair + i][column];
                halves[i] = i_mul(i_load(scale), i_splat(late_offset(format)));
                if (scales_as_half(format) && format.scale_zero_point) i_store(scale, i_and(i_load(scale), i_splat(0xffff)));
            }
            i_store(&factors->offset_pairs[pair][column],
                    i_or(i_and(halves[0], i_splat(0xffff)), i_shift_left(halves[1], 16)));
        }
}

/* A record has no such sums for blocks of 32. These are made in scalar registers, which are idle. */
KC_INLINE int32_t sum_of_16(const int8_t *codes) {
    uint64_t words[2], sums = 0;
    memcpy(words, codes, sizeof words);
    KC_UNROLL for (int i = 0; i < 4; i++) sums += (words[i / 2] ^ 0x8080808080808080u) >> i % 2 * 8 & 0x00ff00ff00ff00ffu;
    return (int32_t)(sums * 0x0001000100010001u >> 48) - 16 * 128;
}

/* What a run's dot product starts from: for a block of 32, minus the zero byte's share. */
KC_INLINE vi dot_start(quantized_tile tile, int r, size_t run) {
    kc_format format = tile.format;
    if (centre(format)) return i_splat_from(&((const kc_q8x256 *)tile.x)[r].centring[run]); /* the low half counts */
    if (format.block == KC_CHUNK || !zero_byte(format)) return i_splat(0);
    const kc_q8x32 *x = (const kc_q8x32 *)tile.x + r;
    size_t slab = run * (size_t)format.run / KC_SLAB;
    int32_t first_half = format.run == KC_SLAB ? 0 : sum_of_16(x->codes + slab * KC_SLAB);
    vi negated_sum = i_splat(format.run == KC_SLAB || run % 2 ? x->negated_sums[slab] + first_half : -first_half);
    return i_shift_left(negated_sum, __builtin_ctz((unsigned)zero_byte(format)));
}

KC_INLINE void dot_groups(quantized_tile tile, size_t slab, int first, int count, vi dots[MAX_ROWS][MAX_VECTORS]) {
    KC_UNROLL for (int i = 0; i < count; i++) {
        vi weights[MAX_VECTORS];
        EACH_ROW(tile) {
            const uint8_t *codes = (const uint8_t *)tile.x + (size_t)r * record_bytes(tile.format);
            vi x = i_splat_from(codes + slab * KC_SLAB + 4 * (first + i));
#if KC_DOT_IS_16_BIT
            /* The first group has nothing to add to, unless it is centred. */
            if (tile.vectors == 2 && (i || is_centred(tile)) && !is_wide(tile.format)) {
                EACH_VECTOR(tile) if (!r) weights[v] = weight_group(tile, slab, first + i, v);
                i_dot_twice(&dots[r][0], &dots[r][1], weights, x);
                continue;
            }
#endif
            EACH_VECTOR(tile) {
                if (!r) weights[v] = weight_group(tile, slab, first + i, v);
                dots[r][v] =
                    is_wide(tile.format) ? i_dot_wide(dots[r][v], weights[v], x) : i_dot(dots[r][v], weights[v], x);
            }
        }
    }
}

#if KC_DOT_IS_16_BIT
KC_INLINE void prepare_row(kc_format format, prepared_row *to, const int8_t *codes, size_t slabs) {
    for (size_t at = 0; at < slabs * KC_SLAB; at += KC_SLAB)
        if (gains_by_halves(format)) {
            KC_UNROLL for (size_t i = 0; i < KC_SLAB; i += 16) i_store(to->halves + at + i, i_load_as_halves(codes + at + i));
        } else if (gains_by_centring(format)) {
            i_store(to->starts + at / 4, i_centring(i_load(codes + at), format.zero_point, centred_batch(format)));
        }
}

/* Two groups of a centred tile. Row by row, their 16-bit sums need so few registers that the totals can stay in theirs. */
KC_INLINE void add_two_groups(quantized_tile tile, size_t slab, int first, const vi scales[MAX_VECTORS],
                              vi totals[MAX_ROWS][MAX_VECTORS]) {
    vi weights[2][2];
    KC_UNROLL for (int i = 0; i < 2; i++) EACH_VECTOR(tile) weights[i][v] = weight_group(tile, slab, first + i, v);
    EACH_ROW(tile) {
        const uint8_t *codes = (const uint8_t *)tile.x + (size_t)r * record_bytes(tile.format) + slab * KC_SLAB;
        vi start = i_splat(tile.prepared[r].starts[slab * KC_SLAB_GROUPS + (size_t)first]), dots[2];
        EACH_VECTOR(tile) dots[v] = i_dot(start, weights[0][v], i_splat_from(codes + 4 * first));
        i_dot_twice(&dots[0], &dots[1], weights[1], i_splat_from(codes + 4 * (first + 1)));
        EACH_VECTOR(tile) totals[r][v] = i_dot_halves(totals[r][v], dots[v], scales[v]);
    }
}

/* For two vectors of columns, whose unpacked slabs have a line for each pair of weights. */
KC_INLINE void dot_halves(quantized_tile tile, size_t slab, vi dots[MAX_ROWS][MAX_VECTORS]) {
    KC_UNROLL for (int pair = 0; pair < KC_SLAB / 2; pair++) {
        vi weights[2];
        EACH_VECTOR(tile) weights[v] = i_load(tile.codes + 2 * slab * UNPACKED_SLAB + pair * KC_LINE + 4 * LANE_OF(tile, v));
        EACH_ROW(tile) {
            vi x = i_splat_from(tile.prepared[r].halves + slab * KC_SLAB + 2 * pair);
            if (pair) i_dot_halves_twice(&dots[r][0], &dots[r][1], x, weights[0], weights[1]);
            else EACH_VECTOR(tile) dots[r][v] = i_dot_halves(i_splat(0), x, weights[v]);
        }
    }
}
#endif

/* Adds one run's exact dot products to `totals`, times the run's scale if the format has one. */
KC_INLINE void add_run(quantized_tile tile, size_t slab, int run_in_slab, vi totals[MAX_ROWS][MAX_VECTORS]) {
    kc_format format = tile.format;
    int groups = format.run / 4, first = run_in_slab * groups;
    size_t run = slab * (size_t)(KC_SLAB / format.run) + (size_t)run_in_slab;
    vi dots[MAX_ROWS][MAX_VECTORS];
#define SCALE(v) (format.scale_bits ? i_load(FACTOR(tile, v, stored.scales, run)) : i_splat(0x10001))
    if (sums_in_halves(format)) {
        int batch = is_centred(tile) ? centred_batch(format) : batch_for(format, format.largest);
        KC_UNROLL for (int done = 0; done < groups; done += batch) {
#if KC_DOT_IS_16_BIT
            if (is_centred(tile) && batch == 2) {
                add_two_groups(tile, slab, first + done, (vi[MAX_VECTORS]){SCALE(0), SCALE(1)}, totals);
                continue;
            }
#endif
            size_t group = slab * KC_SLAB_GROUPS + (size_t)(first + done);
            EACH_OUTPUT(tile) dots[r][v] = i_splat(is_centred(tile) ? tile.prepared[r].starts[group] : 0);
            dot_groups(tile, slab, first + done, batch, dots);
            EACH_OUTPUT(tile) totals[r][v] = i_dot_halves(totals[r][v], dots[r][v], SCALE(v));
        }
        if (!is_centred(tile)) EACH_OUTPUT(tile) totals[r][v] = i_add(totals[r][v], dot_start(tile, r, run));
        return;
    }
    EACH_OUTPUT(tile) dots[r][v] = dot_start(tile, r, run);
#if KC_DOT_IS_16_BIT
    if (tile.is_prepared) dot_halves(tile, slab, dots);
#endif
    if (!tile.is_prepared) dot_groups(tile, slab, first, groups, dots);
    EACH_OUTPUT(tile)
        if (scales_as_half(format)) totals[r][v] = i_dot_halves(totals[r][v], dots[r][v], SCALE(v));
        else totals[r][v] = i_add(totals[r][v], format.scale_bits ? i_mul(dots[r][v], SCALE(v)) : dots[r][v]);
#undef SCALE
}

KC_INLINE void prefetch_slab(quantized_tile tile, size_t slab) {
    if (tile.stream)
        kc_stream_advance(tile.stream, tile.codes + slab * (kc_chunk_bytes(tile.format, KC_SLABS) / KC_SLABS));
}

/* linear.blocks_of_32.v1 */
KC_INLINE void add_small_blocks(quantized_tile tile) {
    const kc_q8x32 *x = tile.x;
    vf sums[MAX_ROWS][MAX_VECTORS];
    EACH_OUTPUT(tile) sums[r][v] = f_load(SUM(tile, r, v));
    _Pragma("GCC unroll 1") for (size_t slab = 0; slab < tile.slabs; slab++) {
        prefetch_slab(tile, slab);
        KC_UNROLL for (int run = 0; run < KC_SLAB / tile.format.run; run++) {
            size_t step = (slab * KC_SLAB + (size_t)(run * tile.format.run)) / (size_t)tile.format.step_len;
            vi totals[MAX_ROWS][MAX_VECTORS];
            EACH_OUTPUT(tile) totals[r][v] = i_splat(0);
            add_run(tile, slab, run, totals);
            EACH_OUTPUT(tile) {
                vf x_step = f_splat(x[r].steps[slab]), both = f_mul(f_load(FACTOR(tile, v, stored.steps, step)), x_step);
                sums[r][v] = f_fma(f_from_int(totals[r][v]), both, sums[r][v]);
                if (!tile.format.has_minimum) continue;
                vf negated_sum = f_mul(f_from_int(i_splat(x[r].negated_sums[slab])), x_step);
                sums[r][v] = f_fma(f_load(FACTOR(tile, v, stored.floors, slab)), negated_sum, sums[r][v]);
            }
        }
    }
    EACH_OUTPUT(tile) f_store(SUM(tile, r, v), sums[r][v]);
}

/* Adds each run's sum of activations, times its minimum or its offset. */
KC_INLINE void add_run_sums(quantized_tile tile, bool minimums, vi totals[MAX_ROWS][MAX_VECTORS]) {
    const kc_q8x256 *x = tile.x;
    _Pragma("GCC unroll 1") for (int pair = 0; pair < kc_runs(tile.format) / 2; pair++) {
        vi factors[MAX_VECTORS];
        EACH_VECTOR(tile)
        factors[v] = !tile.format.scale_bits ? i_splat((int32_t)(0x10001u * (uint16_t)late_offset(tile.format))) :
            i_load(minimums ? FACTOR(tile, v, stored.minimum_pairs, pair) : FACTOR(tile, v, offset_pairs, pair));
        EACH_ROW(tile) {
            vi sums = i_splat_from((tile.format.run == 16 ? x[r].sums_of_16 : x[r].sums_of_32) + 2 * pair);
            EACH_VECTOR(tile) totals[r][v] = i_dot_halves(totals[r][v], factors[v], sums);
        }
    }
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
    if (late_offset(format) && !is_centred(tile)) add_run_sums(tile, false, totals);
    vf blocks[MAX_ROWS][MAX_VECTORS];
    EACH_OUTPUT(tile) blocks[r][v] = f_mul(f_from_int(totals[r][v]), f_load(FACTOR(tile, v, stored.steps, 0)));
    if (format.has_minimum) {
        EACH_OUTPUT(tile) totals[r][v] = i_splat(0);
        add_run_sums(tile, true, totals);
        EACH_OUTPUT(tile) {
            vi negated_floor = i_xor(f_bits(f_load(FACTOR(tile, v, stored.floors, 0))), i_splat(INT32_MIN));
            blocks[r][v] = f_fma(f_from_int(totals[r][v]), f_from_bits(negated_floor), blocks[r][v]);
        }
    }
    EACH_OUTPUT(tile) f_store(SUM(tile, r, v), f_fma(blocks[r][v], f_splat(x[r].step), f_load(SUM(tile, r, v))));
}

KC_INLINE void add_chunk(quantized_tile tile) {
    if (tile.format.block == 32) add_small_blocks(tile);
    else add_large_block(tile);
}

#endif
