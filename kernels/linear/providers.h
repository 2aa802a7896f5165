/* Gives the including file's gemv and gemm the symbols that their maps name. */
#define KC_LINEAR_PROVIDERS(gemv_symbol, gemm_symbol)                                                             \
    void gemv_symbol(float *y, const void *x, const void *weights, size_t rows, size_t columns, size_t depth,     \
                     kc_work *work) {                                                                             \
        gemv(y, x, weights, rows, columns, depth, work);                                                          \
    }                                                                                                             \
    void gemm_symbol(float *y, const void *x, const void *weights, size_t rows, size_t columns, size_t depth,     \
                     void *scratch, kc_work *work) {                                                              \
        gemm(y, x, weights, rows, columns, depth, scratch, work);                                                 \
    }
