/* The innermost loop of every quantized product: a few rows by a few vectors of columns, over one chunk.
 * All arguments that choose a shape or a format are constants, so each use compiles to straight-line code. */
#ifndef KC_QUANTIZED_TILE_H
#define KC_QUANTIZED_TILE_H

#include "layout/expand.h"

#ifdef KC_IN_PAIRS
#include "vector/i8mm.h"
#else
#define KC_IN_PAIRS 0
#endif

enum { MAX_ROWS = 8, MAX_VECTORS = 8, UNPACKED_SLAB = KC_SLAB_GROUPS * KC_LINE };
enum { DOT_ROWS = 16, DOT_COLUMNS = 2 * KC_PANEL };

typedef struct {
    kc_factors stored;
    int32_t offset_pairs[8][KC_PANEL]; /* late_offset times the scales of runs 2i and 2i + 1, as 16-bit halves */
} tile_factors;

/* What a tile of many rows makes of one row's chunk beforehand. */
typedef union {
    _Alignas(KC_LINE) int32_t starts[KC_CHUNK / 4]; /* if it is centred: for each group, that of its batch */
    int16_t halves[KC_CHUNK];                       /* if it multiplies halves: the codes */
    int8_t pair[2 * KC_CHUNK];                      /* in pairs: 8 codes of this row and 8 of the next, in turns */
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
    bool has_dots;              /* matrix instructions have made the integer sums, with any scales in them */
    const int32_t *dots;        /* [run, or byte of the scaled weights][DOT_ROWS][DOT_COLUMNS], from the first row */
    float *sums;                /* [row][stride], from the first panel's first column */
    size_t stride;
} quantized_tile;

#define EACH_ROW(tile) KC_UNROLL for (int r = 0; r < (tile).rows; r++)
#define EACH_VECTOR(tile) KC_UNROLL for (int v = 0; v < (tile).vectors; v++)
#define EACH_OUTPUT(tile) EACH_ROW(tile) EACH_VECTOR(tile)

#define PANEL_OF(tile, v) (((tile).column + (v) * KC_LANES) / KC_PANEL)
#define LANE_OF(tile, v) (((tile).column + (v) * KC_LANES) % KC_PANEL)
#define FACTOR(tile, v, field, index) (&(tile).factors[PANEL_OF(tile, v)].field[index][LANE_OF(tile, v)])
#define DOTS(tile, r, v, index) \
    i_load((tile).dots + ((index) * DOT_ROWS + (size_t)(r)) * DOT_COLUMNS + (tile).column + (v) * KC_LANES)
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
#if KC_IN_PAIRS
    if (format.coding != KC_IN_PLANES) /* they are expanded column by column */
        codes = i_interleave(kc_group(slab, group & ~1, KC_SLAB_GROUPS, format.code_bits),
                             kc_group(slab, group | 1, KC_SLAB_GROUPS, format.code_bits), group % 2);
#endif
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

KC_INLINE const uint8_t *record_of(quantized_tile tile, int r) {
    return (const uint8_t *)tile.x + (size_t)r * record_bytes(tile.format);
}

/* A field of the first row's record, as this row has it. */
KC_INLINE vi row_word(quantized_tile tile, int r, const void *first) {
    return i_splat_from((const uint8_t *)first + (size_t)r * record_bytes(tile.format));
}

/* The same for a float, which an instruction that takes floats can then broadcast by itself. */
KC_INLINE vi row_float(quantized_tile tile, int r, const float *first) {
    return f_bits(f_splat(first[(size_t)r * record_bytes(tile.format) / sizeof *first]));
}

#if KC_IN_PAIRS
#include "linear/lanes_in_pairs.h"
#else
#include "linear/lanes_in_a_row.h"
#endif

/* Adds one run's exact dot products to `totals`, times the run's scale if the format has one. */
KC_INLINE void add_run(quantized_tile tile, size_t slab, int run_in_slab, vi totals[MAX_ROWS][MAX_VECTORS]) {
    kc_format format = tile.format;
    int groups = format.run / 4, first = run_in_slab * groups;
    size_t run = slab * (size_t)(KC_SLAB / format.run) + (size_t)run_in_slab;
    vi dots[MAX_ROWS][MAX_VECTORS];
#define SCALE(r, v) (format.scale_bits ? of_columns(tile, r, FACTOR(tile, v, stored.scales, run)) : i_splat(0x10001))
    if (sums_in_halves(format)) {
        int batch = is_centred(tile) ? centred_batch(format) : batch_for(format, format.largest);
        KC_UNROLL for (int done = 0; done < groups; done += batch) {
#if KC_DOT_IS_16_BIT
            if (is_centred(tile) && batch == 2) {
                add_two_groups(tile, slab, first + done, (vi[MAX_VECTORS]){SCALE(0, 0), SCALE(0, 1)}, totals);
                continue;
            }
#endif
            size_t group = slab * KC_SLAB_GROUPS + (size_t)(first + done);
            EACH_OUTPUT(tile) dots[r][v] = i_splat(is_centred(tile) ? tile.prepared[r].starts[group] : 0);
            dot_groups(tile, slab, first + done, batch, dots);
            EACH_OUTPUT(tile) totals[r][v] = i_dot_halves(totals[r][v], dots[r][v], SCALE(r, v));
        }
        if (!is_centred(tile)) EACH_OUTPUT(tile) totals[r][v] = i_add(totals[r][v], dot_start(tile, r, run));
        return;
    }
    EACH_OUTPUT(tile) dots[r][v] = OF_ROW(dot_start, tile, r, run);
#if KC_DOT_IS_16_BIT
    if (tile.is_prepared) dot_halves(tile, slab, dots);
#endif
    if (!KC_DOT_IS_16_BIT || !tile.is_prepared) dot_groups(tile, slab, first, groups, dots);
    EACH_OUTPUT(tile)
        if (scales_as_half(format)) totals[r][v] = i_dot_halves(totals[r][v], dots[r][v], SCALE(r, v));
        else totals[r][v] = i_add(totals[r][v], format.scale_bits ? i_mul(dots[r][v], SCALE(r, v)) : dots[r][v]);
#undef SCALE
}

KC_INLINE void prefetch_slab(quantized_tile tile, size_t slab) {
    if (tile.stream)
        kc_stream_advance(tile.stream, tile.codes + slab * (kc_chunk_bytes(tile.format, KC_SLABS) / KC_SLABS));
}

#define F_FACTOR(tile, r, v, field, index) f_from_bits(of_columns(tile, r, FACTOR(tile, v, stored.field, index)))

/* linear.blocks_of_32.v1 */
KC_INLINE void add_small_blocks(quantized_tile tile) {
    const kc_q8x32 *x = tile.x;
    const int runs = KC_SLAB / tile.format.run;
    vf sums[MAX_ROWS][MAX_VECTORS];
    EACH_OUTPUT(tile) sums[r][v] = load_sums(tile, r, v);
    _Pragma("GCC unroll 1") for (size_t slab = 0; slab < tile.slabs; slab++) {
        prefetch_slab(tile, slab);
        KC_UNROLL for (int run = 0; run < runs; run++) {
            size_t step = (slab * KC_SLAB + (size_t)(run * tile.format.run)) / (size_t)tile.format.step_len;
            vi totals[MAX_ROWS][MAX_VECTORS];
            EACH_OUTPUT(tile) totals[r][v] = tile.has_dots ? DOTS(tile, r, v, slab * (size_t)runs + (size_t)run) : i_splat(0);
            if (!tile.has_dots) add_run(tile, slab, run, totals);
            EACH_OUTPUT(tile) {
                vf x_step = f_from_bits(OF_ROW(row_float, tile, r, &x->steps[slab]));
                vf both = f_mul(F_FACTOR(tile, r, v, steps, step), x_step);
                sums[r][v] = f_fma(f_from_int(totals[r][v]), both, sums[r][v]);
                if (!tile.format.has_minimum) continue;
                vf negated_sum = f_mul(f_from_int(OF_ROW(row_word, tile, r, &x->negated_sums[slab])), x_step);
                sums[r][v] = f_fma(F_FACTOR(tile, r, v, floors, slab), negated_sum, sums[r][v]);
            }
        }
    }
    EACH_OUTPUT(tile) store_sums(tile, r, v, sums[r][v]);
}

/* Adds each run's sum of activations, times its minimum or its offset. */
KC_INLINE void add_run_sums(quantized_tile tile, bool minimums, vi totals[MAX_ROWS][MAX_VECTORS]) {
    const kc_q8x256 *x = tile.x;
    const int16_t *run_sums = tile.format.run == 16 ? x->sums_of_16 : x->sums_of_32;
    _Pragma("GCC unroll 1") for (int pair = 0; pair < kc_runs(tile.format) / 2; pair++)
        EACH_OUTPUT(tile) {
            const int32_t *own = minimums ? FACTOR(tile, v, stored.minimum_pairs, pair) : FACTOR(tile, v, offset_pairs, pair);
            vi factors = tile.format.scale_bits ? of_columns(tile, r, own)
                                                : i_splat((int32_t)(0x10001u * (uint16_t)late_offset(tile.format)));
            totals[r][v] = i_dot_halves(totals[r][v], factors, OF_ROW(row_word, tile, r, run_sums + 2 * pair));
        }
}

KC_INLINE void sum_large_block(quantized_tile tile, vi totals[MAX_ROWS][MAX_VECTORS]) {
    kc_format format = tile.format;
    EACH_OUTPUT(tile) totals[r][v] = tile.has_dots ? DOTS(tile, r, v, 0) : i_splat(0);
    if (tile.has_dots) {
        EACH_OUTPUT(tile) if (format.scale_bits) totals[r][v] = i_add(totals[r][v], i_shift_left(DOTS(tile, r, v, 1), 8));
        return;
    }
    _Pragma("GCC unroll 1") for (size_t slab = 0; slab < KC_SLABS; slab++) {
        prefetch_slab(tile, slab);
        KC_UNROLL for (int run = 0; run < KC_SLAB / format.run; run++) add_run(tile, slab, run, totals);
    }
    if (late_offset(format) && !is_centred(tile)) add_run_sums(tile, false, totals);
}

/* linear.blocks_of_256.v1 */
KC_INLINE void add_large_block(quantized_tile tile) {
    const kc_q8x256 *x = tile.x;
    vi totals[MAX_ROWS][MAX_VECTORS];
    sum_large_block(tile, totals);
    vf blocks[MAX_ROWS][MAX_VECTORS];
    EACH_OUTPUT(tile) blocks[r][v] = f_mul(f_from_int(totals[r][v]), F_FACTOR(tile, r, v, steps, 0));
    if (tile.format.has_minimum) {
        EACH_OUTPUT(tile) totals[r][v] = i_splat(0);
        add_run_sums(tile, true, totals);
        EACH_OUTPUT(tile) {
            vi negated_floor = i_xor(f_bits(F_FACTOR(tile, r, v, floors, 0)), i_splat(INT32_MIN));
            blocks[r][v] = f_fma(f_from_int(totals[r][v]), f_from_bits(negated_floor), blocks[r][v]);
        }
    }
    EACH_OUTPUT(tile) {
        vf x_step = f_from_bits(OF_ROW(row_float, tile, r, &x->step));
        store_sums(tile, r, v, f_fma(blocks[r][v], x_step, load_sums(tile, r, v)));
    }
}

KC_INLINE void add_chunk(quantized_tile tile) {
    if (tile.format.block == 32) add_small_blocks(tile);
    else add_large_block(tile);
}

#endif
