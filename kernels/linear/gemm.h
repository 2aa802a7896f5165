/* The GEMM of one weight format, from the including file's gemv, strips and rows. */

static void gemm(float *y, const void *x, const uint8_t *weights, size_t rows, size_t columns, size_t depth,
                 gemm_scratch *scratch, kc_work *work) {
    if (rows <= GEMV_MAX_ROWS) { /* too few to repay unpacking */
        gemv(y, x, weights, rows, columns, depth, work);
        return;
    }
    size_t block_rows = kc_round_up(kc_ceil_div(rows, kc_ceil_div(rows, GEMM_BLOCK_ROWS)), gemm_rows());
    size_t strips = kc_ceil_div(columns, GEMM_COLUMNS);
    KC_FOR_TILES(tile, work, kc_ceil_div(rows, block_rows) * strips) {
        size_t row = tile / strips * block_rows, count = kc_min(block_rows, rows - row);
        size_t column = tile % strips * GEMM_COLUMNS;
        gemm_strip(scratch, row_at(x, row, depth), rows, count, weights, columns, column, depth);
        store_result(y + row * columns, columns, column, scratch->sums[0], GEMM_COLUMNS, count, work);
    }
}
