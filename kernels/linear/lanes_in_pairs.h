/* The part of quantized_tile.h that knows which output a lane is, for i8mm and quantized_pairs.v1.
 *
 * In a tile with an even number of rows, a vector is two rows by two columns. Of the outputs [r][v] and [r + 1][v],
 * the first has both rows' first two columns, and the second has their other two. A lone row has a column a lane. */

KC_INLINE bool is_paired(quantized_tile tile) { return tile.rows % 2 == 0; }

#define OF_ROW(function, tile, r, argument) \
    (is_paired(tile) ? i_join_halves(function(tile, (r) & ~1, argument), function(tile, (r) | 1, argument), 0) \
                     : function(tile, r, argument))

KC_INLINE vi of_columns(quantized_tile tile, int r, const void *first) {
    return is_paired(tile) ? i_load_half_twice((const int32_t *)first + r % 2 * 2) : i_load(first);
}

KC_INLINE vf load_sums(quantized_tile tile, int r, int v) {
    if (!is_paired(tile)) return f_load(SUM(tile, r, v));
    return f_from_bits(i_join_halves(i_load(SUM(tile, r & ~1, v)), i_load(SUM(tile, r | 1, v)), r % 2));
}

KC_INLINE void store_sums(quantized_tile tile, int r, int v, vf sums) {
    if (is_paired(tile)) f_store_halves(SUM(tile, r & ~1, v) + r % 2 * 2, SUM(tile, r | 1, v) + r % 2 * 2, sums);
    else f_store(SUM(tile, r, v), sums);
}

KC_INLINE void prepare_pair(prepared_row *to, const uint8_t *first, const uint8_t *second, size_t slabs) {
    for (size_t at = 0; at < slabs * KC_SLAB; at += sizeof(vi))
        KC_UNROLL for (int half = 0; half < 2; half++)
            i_store(to->pair + 2 * at + half * sizeof(vi), i_join_halves(i_load(first + at), i_load(second + at), half));
}

KC_INLINE void dot_pairs(quantized_tile tile, size_t slab, int first, int count, vi dots[MAX_ROWS][MAX_VECTORS]) {
    KC_UNROLL for (int group = first; group < first + count; group += 2) {
        size_t at = slab * KC_SLAB + 4 * (size_t)group;
        vi weights[2][MAX_VECTORS];
        KC_UNROLL for (int r = 0; r < tile.rows; r += 2) {
            vi x = tile.is_prepared ? i_load(tile.prepared[r].pair + 2 * at)
                                    : i_load_halves(record_of(tile, r) + at, record_of(tile, r + 1) + at);
            EACH_VECTOR(tile) KC_UNROLL for (int half = 0; half < 2; half++) {
                if (!r) weights[half][v] = weight_group(tile, slab, group + half, v);
                dots[r + half][v] = i_matrix_dot(dots[r + half][v], x, weights[half][v]);
            }
        }
    }
}

/* A matrix product would waste half of each vector, here and in all that follows. */
KC_INLINE void dot_lone_row(quantized_tile tile, size_t slab, int first, int count, vi dots[MAX_VECTORS]) {
    EACH_VECTOR(tile) {
        vi parts[2] = {i_splat(0), i_splat(0)};
        KC_UNROLL for (int group = first; group < first + count; group++) {
            vi x = i_load_half_twice(record_of(tile, 0) + slab * KC_SLAB + 4 * (group & ~1));
            parts[group % 2] = i_dot(parts[group % 2], weight_group(tile, slab, group, v), x);
        }
        dots[v] = i_add(dots[v], i_sum_halves(parts[0], parts[1]));
    }
}

KC_INLINE void dot_groups(quantized_tile tile, size_t slab, int first, int count, vi dots[MAX_ROWS][MAX_VECTORS]) {
    if (is_paired(tile)) dot_pairs(tile, slab, first, count, dots);
    else dot_lone_row(tile, slab, first, count, dots[0]);
}
