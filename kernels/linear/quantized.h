/* The GEMV and the GEMM of one quantized format, which the including file names as FORMAT.
 * Both add chunks in order through the same tile, so they give the same bits. */
#include "linear/quantized_gemv.h"

enum { GEMM_PANELS = GEMM_COLUMNS / KC_PANEL };

/* Fetches each panel's chunk from `next` on, up to the byte that is `due`. */
KC_INLINE void fetch_chunks(const uint8_t *next, size_t panel_bytes, size_t *fetched, size_t due) {
    for (; *fetched < due; *fetched += KC_CACHE_LINE)
        KC_UNROLL for (size_t panel = 0; panel < GEMM_PANELS; panel++) kc_prefetch(next, panel * panel_bytes + *fetched);
}

/* Each has its gemm_scratch, gemm_rows, unpack_chunk and multiply_chunk. */
#ifdef KC_WITH_AMX
#include "linear/chunk_by_amx.h"
#else
#include "linear/chunk_by_vectors.h"
#endif

_Static_assert(sizeof(gemm_scratch) <= 116 * 1024, "the maps ask for this much scratch");

/* Leaves in the scratch the sums of `count` rows from `x` on, for the columns from `column` on. */
static void gemm_strip(gemm_scratch *scratch, const void *x, size_t rows, size_t count, const uint8_t *weights,
                       size_t columns, size_t column, size_t depth) {
    size_t panel_bytes = kc_panel_bytes(FORMAT, depth), chunk_bytes = kc_chunk_bytes(FORMAT, KC_SLABS);
    size_t panel = column / KC_PANEL, last_panel = (columns - 1) / KC_PANEL;
    memset(scratch->sums, 0, count * sizeof scratch->sums[0]);
    for (size_t chunk = 0; chunk * KC_CHUNK < depth; chunk++) {
        size_t slabs = kc_slabs_in(chunk, depth), next_strip = kc_min(panel + GEMM_PANELS, last_panel);
        const uint8_t *first = weights + chunk * chunk_bytes;
        for (size_t i = 0; i < GEMM_PANELS; i++) { /* past the matrix, repeats its last panel and drops the result */
            const uint8_t *packed = first + kc_min(panel + i, last_panel) * panel_bytes;
            unpack_chunk(packed, slabs, scratch->codes[i], &scratch->factors[i]);
        }
        bool is_last = (chunk + 1) * KC_CHUNK >= depth;
        const uint8_t *next = is_last ? weights + next_strip * panel_bytes : first + panel * panel_bytes + chunk_bytes;
        multiply_chunk(scratch, record_at(x, rows, chunk, 0), count, slabs, next, panel_bytes);
    }
}

/* The same for all of a few rows, and a strip that lies wholly in the matrix. */
KC_INLINE void gemv_strip(gemm_scratch *scratch, const void *x, size_t rows, const uint8_t *weights, size_t column,
                          size_t depth, kc_stream *stream) {
    for (size_t at = 0; at < GEMM_COLUMNS; at += KC_PANEL) {
        _Alignas(KC_LINE) float sums[GEMV_MAX_ROWS * KC_PANEL] = {0};
        gemv_panel(sums, x, weights + (column + at) / KC_PANEL * kc_panel_bytes(FORMAT, depth), rows, depth, stream);
        store_rows(&scratch->sums[0][at], GEMM_COLUMNS, sums, KC_PANEL, rows, KC_PANEL);
    }
}

KC_INLINE size_t row_bytes(size_t depth) { return kc_ceil_div(depth, KC_CHUNK) * record_bytes(FORMAT); }

KC_INLINE const void *row_at(const void *x, size_t row, size_t depth) { return (void)depth, record_at(x, 0, 0, row); }

/* Copies `depth` elements from `first` on of one of `x`'s rows, to be row `index` of `count`. */
KC_INLINE void gather_row(void *to, size_t index, size_t count, const void *x, size_t row, size_t rows, size_t width,
                          size_t first, size_t depth) {
    (void)width;
    size_t unit = first % KC_CHUNK ? KC_SLAB : KC_CHUNK;
    for (size_t at = 0; at < depth; at += unit) {
        void *record = (void *)record_at(to, count, at / KC_CHUNK, index);
        const void *from = record_at(x, rows, (first + at) / KC_CHUNK, row);
        if (unit == KC_CHUNK) memcpy(record, from, record_bytes(FORMAT));
        else kc_copy_slab(record, at % KC_CHUNK / KC_SLAB, from, (first + at) % KC_CHUNK / KC_SLAB);
    }
}

#include "linear/gemm.h"
#include "linear/experts.h"
