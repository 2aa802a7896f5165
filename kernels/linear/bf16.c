/* Products in BF16 with weights of one float type, FORMAT. */
#define ROUNDS true
#include "linear/float.h"

/* The first stage rounds the rows. */
void KC_FOR_FORMAT(kc_linear_bf16)(float *y, const void *x, const void *weights, size_t rows, size_t columns,
                                   size_t depth, void *rounded, void *scratch, int stage, kc_work *work) {
    if (stage == 1) gemm(y, rounded, weights, rows, columns, depth, scratch, work);
    else KC_FOR_TILES(row, work, rows) round_row((float *)rounded + row * depth, row_at(x, row, depth), rows, depth);
}

void KC_FOR_FORMAT(kc_linear_experts_bf16)(float *y, const void *x, const void *weights, const uint32_t *chosen,
                                           size_t rows, size_t width, size_t slots, size_t count, size_t columns,
                                           size_t depth, void *scratch, kc_work *work) {
    experts(y, x, weights, chosen, (expert_shape){rows, width, slots, count, columns, depth}, scratch, work);
}
