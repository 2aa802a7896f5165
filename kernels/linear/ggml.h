/* llama.cpp's eight partial sums for one quantized format, which the including file names as FORMAT.
 * Its lane is a group of 4 inputs, so here it is a vector of outputs, on the same panels as the portable kernels. */
#include "linear/quantized_tile.h"
#include "partition.h"
#include "vector/ggml_math.h"

enum { LANE_ROWS = 16, SCALED_LANES = KC_SLAB_GROUPS, LOWERED_LANES = 4 };

typedef struct {
    vf scaled[SCALED_LANES], lowered[LOWERED_LANES];
} lane_sums;

KC_INLINE vi group_dot(vi weights, const int8_t *codes, size_t slab, int group) {
    return i_dot_wide(i_splat(0), weights, i_splat_from(codes + slab * KC_SLAB + 4 * group));
}

KC_INLINE vi stored_dot(const uint8_t *slabs, const int8_t *codes, size_t slab, int group) {
    return group_dot(unpack_group(FORMAT, slabs + slab * kc_slab_bytes(FORMAT), group), codes, slab, group);
}

KC_INLINE void add_small_lanes(lane_sums *sums, const uint8_t *slabs, size_t count, const kc_factors *factors,
                               int column, const kc_q8x32 *x) {
    for (size_t slab = 0; slab < count; slab++) {
        vf step = f_mul(f_load(&factors->steps[slab][column]), f_splat(x->steps[slab]));
        KC_UNROLL for (int lane = 0; lane < SCALED_LANES; lane++) {
            vi zero_share = i_mul(group_dot(i_splat(0x01010101), x->codes, slab, lane), i_splat(-zero_byte(FORMAT)));
            vi dot = i_add(stored_dot(slabs, x->codes, slab, lane), zero_share);
            sums->scaled[lane] = f_fma(step, f_from_int(dot), sums->scaled[lane]);
        }
    }
}

KC_INLINE void add_large_lanes(lane_sums *sums, const uint8_t *slabs, const kc_factors *factors, int column,
                               const kc_q8x256 *x) {
#define SCALE(element) i_load(&factors->scales[(element) / (size_t)FORMAT.run][column])
    vf step = f_mul(f_splat(x->step), f_load(&factors->steps[0][column]));
    KC_UNROLL for (int lane = 0; lane < SCALED_LANES; lane++) {
        vi total = i_splat(0);
        for (size_t half = 2 * (size_t)lane; FORMAT.zero_point && half < 2 * (size_t)lane + 2; half++)
            total = i_add(total, i_mul(SCALE(16 * half), i_splat(-FORMAT.zero_point * x->sums_of_16[half])));
        for (size_t slab = 0; slab < KC_SLABS; slab++)
            total = i_add(total, i_mul(stored_dot(slabs, x->codes, slab, lane), SCALE(slab * KC_SLAB + 4 * lane)));
        sums->scaled[lane] = f_fma(step, f_from_int(total), sums->scaled[lane]);
    }
#undef SCALE
    for (int lane = 0; FORMAT.has_minimum && lane < LOWERED_LANES; lane++) {
        vi minimums = i_load(&factors->minimum_pairs[lane][column]);
        vi total = i_dot_halves(i_splat(0), minimums, i_splat_from(x->sums_of_32 + 2 * lane));
        vf floor = f_mul(f_splat(-x->step), f_load(&factors->floors[0][column]));
        sums->lowered[lane] = f_fma(floor, f_from_int(total), sums->lowered[lane]);
    }
}

/* `count` rows from `x` on, against one vector of a panel's columns. */
static void sum_lanes(lane_sums *sums, size_t count, const uint8_t *x, size_t rows, const uint8_t *chunk, int column,
                      size_t depth) {
    memset(sums, 0, count * sizeof *sums);
    for (size_t index = 0; index * KC_CHUNK < depth; index++, chunk += kc_chunk_bytes(FORMAT, KC_SLABS)) {
        kc_factors factors;
        size_t slabs = kc_slabs_in(index, depth);
        const uint8_t *codes = chunk + kc_codes_offset(FORMAT, slabs) + 4 * column;
        kc_read_factors(FORMAT, false, chunk, slabs, &factors);
        for (size_t row = 0; row < count; row++) {
            const void *record = x + (index * rows + row) * record_bytes(FORMAT);
            if (FORMAT.block == 32) add_small_lanes(&sums[row], codes, slabs, &factors, column, record);
            else add_large_lanes(&sums[row], codes, &factors, column, record);
        }
    }
}

static void linear_in_lanes(float *y, const uint8_t *x, const uint8_t *weights, size_t rows, size_t columns,
                            size_t depth, kc_work *work) {
    size_t blocks = kc_ceil_div(rows, LANE_ROWS);
    KC_FOR_TILES(tile, work, kc_ceil_div(columns, KC_PANEL) * blocks) {
        size_t panel = tile / blocks, first = tile % blocks * LANE_ROWS, count = kc_min(LANE_ROWS, rows - first);
        for (size_t column = panel * KC_PANEL; column < kc_min(columns, (panel + 1) * KC_PANEL); column += KC_LANES) {
            lane_sums sums[LANE_ROWS];
            sum_lanes(sums, count, x + first * record_bytes(FORMAT), rows,
                      weights + panel * kc_panel_bytes(FORMAT, depth), column % KC_PANEL, depth);
            for (size_t row = 0; row < count; row++) {
                vf sum = f_add(kc_fold(sums[row].scaled, SCALED_LANES), kc_fold(sums[row].lowered, LOWERED_LANES));
                f_store_some(y + (first + row) * columns + column, sum, columns - column);
            }
        }
        kc_wrote(work, count, panel * KC_PANEL, kc_min(columns, (panel + 1) * KC_PANEL));
    }
}
