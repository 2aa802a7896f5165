/* How quantized and float products are both cut up: into blocks of rows by strips of columns. */
#ifndef KC_STRIPS_H
#define KC_STRIPS_H

#include "layout/weights.h"
#include "partition.h"

enum { GEMM_BLOCK_ROWS = 264, GEMM_COLUMNS = KC_FLOAT_PANEL };

/* Stores the `available` columns of sums whose rows lie `stride` apart. */
KC_INLINE void store_rows(float *y, size_t columns, const float *sums, size_t stride, size_t rows, size_t available) {
    for (size_t row = 0; row < rows; row++)
        if (available >= stride) memcpy(y + row * columns, sums + row * stride, stride * sizeof *y);
        else memcpy(y + row * columns, sums + row * stride, available * sizeof *y);
}

/* The same for the result's own columns from `column` on, which it then reports. */
KC_INLINE void store_result(float *y, size_t columns, size_t column, const float *sums, size_t stride, size_t rows,
                            kc_work *work) {
    store_rows(y + column, columns, sums, stride, rows, columns - column);
    kc_wrote(work, rows, column, kc_min(columns, column + stride));
}

#endif
