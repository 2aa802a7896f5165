/* The providers of one weight format, from the including file's gemv, gemm and experts. */

#ifndef KC_PROVIDER
#define KC_PROVIDER(name) KC_FOR_FORMAT(kc_linear_##name)
#endif

void KC_PROVIDER(gemv)(float *y, const void *x, const void *weights, size_t rows, size_t columns, size_t depth,
                       kc_work *work) {
    gemv(y, x, weights, rows, columns, depth, work);
}

void KC_PROVIDER(gemm)(float *y, const void *x, const void *weights, size_t rows, size_t columns, size_t depth,
                       void *scratch, kc_work *work) {
    gemm(y, x, weights, rows, columns, depth, scratch, work);
}

void KC_PROVIDER(experts)(float *y, const void *x, const void *weights, const uint32_t *chosen, size_t rows,
                          size_t width, size_t slots, size_t count, size_t columns, size_t depth, void *scratch,
                          kc_work *work) {
    experts(y, x, weights, chosen, (expert_shape){rows, width, slots, count, columns, depth}, scratch, work);
}
