/* For kernels whose maps declare a partition. The compiler may then run one call as the epilogue of others, with no
 * barrier between: the thread that writes the last operand of some columns goes on to compute those. */
#ifndef KC_PARTITION_H
#define KC_PARTITION_H

#include "kernel.h"

/* A [rows][width] array, in tiles of about `size` elements. Rows are cut only at multiples of `unit`. */
typedef struct {
    size_t rows, width, unit, size;
} kc_grid;

typedef struct {
    size_t first_row, end_row;
    size_t first, end; /* columns */
} kc_block;

/* Like kc_take, for blocks of a grid. An epilogue is given just the block whose operands are ready. */
bool kc_take_block(kc_work *work, const kc_grid *grid, kc_block *block);

#define KC_FOR_BLOCKS(block, work, ...) \
    for (kc_block block; kc_take_block(work, &(kc_grid){__VA_ARGS__}, &block);)

/* Says that this thread has written the result's columns from `first` up to `end`, in so many `rows`. A kernel
 * that is partitioned by `tiles` must say so of each element exactly once; kc_take_block does that for its blocks. */
void kc_wrote(kc_work *work, size_t rows, size_t first, size_t end);

#endif
