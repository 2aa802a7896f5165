/* The GEMM of one weight format, from the including file's gemv, strips and rows. */

/* Unpacking a strip takes about as long as multiplying it with so many rows. */
enum { UNPACKING_ROWS = 24 };

/* Blocks are as tall as they can be, unless more of them would save the last thread an eighth of its time. */
static size_t rows_per_block(size_t rows, size_t strips, size_t threads) {
    size_t best = 0, least = SIZE_MAX;
    for (size_t blocks = kc_ceil_div(rows, GEMM_BLOCK_ROWS); !best || blocks * UNPACKING_ROWS <= rows; blocks++) {
        size_t tall = kc_min(GEMM_BLOCK_ROWS, kc_round_up(kc_ceil_div(rows, blocks), gemm_rows()));
        size_t time = kc_ceil_div(kc_ceil_div(rows, tall) * strips, threads) * (tall + UNPACKING_ROWS);
        if (time >= least - least / 8) continue;
        best = tall;
        least = time;
    }
    return best;
}

static void gemm(float *y, const void *x, const uint8_t *weights, size_t rows, size_t columns, size_t depth,
                 gemm_scratch *scratch, kc_work *work) {
    if (rows <= GEMV_MAX_ROWS) { /* too few to repay unpacking */
        gemv(y, x, weights, rows, columns, depth, work);
        return;
    }
    size_t strips = kc_ceil_div(columns, GEMM_COLUMNS);
    size_t block_rows = rows_per_block(rows, strips, kc_threads(work));
    KC_FOR_TILES(tile, work, kc_ceil_div(rows, block_rows) * strips) {
        size_t row = tile / strips * block_rows, count = kc_min(block_rows, rows - row);
        size_t column = tile % strips * GEMM_COLUMNS;
        gemm_strip(scratch, row_at(x, row, depth), rows, count, weights, columns, column, depth);
        store_result(y + row * columns, columns, column, scratch->sums[0], GEMM_COLUMNS, count, work);
    }
}
