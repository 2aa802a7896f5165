/* The part of quantized_tile.h that knows which output a lane is. Here a vector is some columns of one row. */

#define OF_ROW(function, tile, r, argument) function(tile, r, argument)

KC_INLINE vi of_columns(quantized_tile tile, int r, const void *first) { return (void)tile, (void)r, i_load(first); }
KC_INLINE vf load_sums(quantized_tile tile, int r, int v) { return f_load(SUM(tile, r, v)); }
KC_INLINE void store_sums(quantized_tile tile, int r, int v, vf sums) { f_store(SUM(tile, r, v), sums); }

KC_INLINE void dot_groups(quantized_tile tile, size_t slab, int first, int count, vi dots[MAX_ROWS][MAX_VECTORS]) {
    KC_UNROLL for (int i = 0; i < count; i++) {
        vi weights[MAX_VECTORS];
        EACH_ROW(tile) {
            vi x = i_splat_from(record_of(tile, r) + slab * KC_SLAB + 4 * (first + i));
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
        const uint8_t *codes = record_of(tile, r) + slab * KC_SLAB;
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
