/* What the runtime gives to kernels. */
#ifndef KC_KERNEL_H
#define KC_KERNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__FAST_MATH__) || __FLT_EVAL_METHOD__ == 1 || __FLT_EVAL_METHOD__ == 2
#error "contracts need IEEE arithmetic: no fast-math, no excess precision"
#endif

#define KC_INLINE static inline __attribute__((always_inline, unused))

/* For a loop whose count is a constant once it is inlined. Given a number, clang would unroll it before that and keep a
 * loop for the remainder, with the sums in memory. Where a caller's count is no constant, the loop just stays. */
#ifndef __clang__
#define KC_UNROLL _Pragma("GCC unroll 16")
#elif __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define KC_UNROLL /* a check on every unrolled access takes minutes to compile */
#else
#pragma clang diagnostic ignored "-Wpass-failed"
#define KC_UNROLL _Pragma("clang loop unroll(full)")
#endif

KC_INLINE size_t kc_min(size_t a, size_t b) { return a < b ? a : b; }
KC_INLINE size_t kc_max(size_t a, size_t b) { return a > b ? a : b; }
/* a - b, or 0 if that is negative */
KC_INLINE size_t kc_excess(size_t a, size_t b) { return a > b ? a - b : 0; }
KC_INLINE size_t kc_ceil_div(size_t n, size_t unit) { return (n + unit - 1) / unit; }
KC_INLINE size_t kc_round_up(size_t n, size_t unit) { return kc_ceil_div(n, unit) * unit; }

/* One thread's share of a step. */
typedef struct kc_work kc_work;

/* Hands out each tile in [0, count) to exactly one thread, neighbours mostly to the same one.
 *
 * Every thread enters every kernel, perhaps long after the others have finished it. So a kernel must ask until it is
 * refused, work out `count` from dimensions, segments, kc_threads and kc_reading_of alone, and touch its ports only
 * while it holds a tile. */
bool kc_take(kc_work *work, size_t count, size_t *tile);

/* How many threads share the step. It may decide the size of tiles, never the order of a sum. */
size_t kc_threads(const kc_work *work);

/* How this CPU gets the most from memory. It may decide what is fetched when, never the order of a sum. */
typedef enum {
    KC_READ_PAGES,    /* prefetches several pages side by side */
    KC_READ_IN_ORDER, /* prefetches line after line */
    KC_READ_UNAIDED,  /* leaves the fetching to the CPU, where a kernel does little else; else in order */
    KC_READ_STREAMS   /* reads distant runs side by side with no prefetching, where a kernel can; else in order */
} kc_reading;

kc_reading kc_reading_of(const kc_work *work);

#define KC_FOR_TILES(tile, work, count) \
    for (size_t tile, tile##_count = (count); kc_take(work, tile##_count, &tile);)

/* The rows of a step that belong to one sequence. */
typedef struct {
    size_t first_row, rows;
    size_t start; /* the index in the sequence of the first row */
    uint8_t *fixed, *pool; /* its recurrent states and rings; and the pages of all sequences */
    size_t pool_tokens;
    const uint32_t *pages; /* which of those it has, in order */

    /* Only a provider with `trees` is given a draft. Its rows are the segment's last, and form a tree that grows from
     * the sure rows before them. A cache holds them in their order. A recurrent state only notes them in its journal. */
    size_t drafted;
    const uint32_t *paths; /* for each, a bit for itself and for each drafted row on the way to it */
    uint32_t accepted;     /* the rows in the journal that a recurrent state takes in before this step */
} kc_segment;

KC_INLINE size_t kc_sure_rows(const kc_segment *segment) { return segment->rows - segment->drafted; }

/* The index that a row would have in a plain sequence. */
KC_INLINE size_t kc_token_of(const kc_segment *segment, size_t row) {
    size_t sure = kc_sure_rows(segment);
    if (row < sure) return segment->start + row;
    return segment->start + sure + (size_t)__builtin_popcount(segment->paths[row - sure]) - 1;
}

/* Whether the draft is more than a chain. If so its rows lie in one chunk of a cache, and their windows start in one. */
KC_INLINE bool kc_branches(const kc_segment *segment) {
    return segment->drafted && segment->paths[segment->drafted - 1] != (1u << segment->drafted) - 1;
}

/* Takes the first row off a path. */
KC_INLINE size_t kc_pop_row(uint32_t *path) {
    size_t row = (size_t)__builtin_ctz(*path);
    *path &= *path - 1;
    return row;
}

typedef struct {
    const kc_segment *items;
    size_t count;
} kc_segments;

/* Where one named state lies in every sequence. */
typedef struct {
    bool is_paged;
    size_t offset; /* in the fixed memory; or, if paged, in the pool for each token that the pool holds */
    size_t window; /* of a cache: how many of the latest tokens a query sees, or 0 for all */
    size_t ring;   /* of a cache: after how many tokens it wraps, or 0 for never */
} kc_state;

/* A recurrent state holds anything at all while its segment starts at 0, and then counts as zeros. A paged cache's
 * chunks are in no order here: layout/kv_cache.h finds them. */
KC_INLINE void *kc_state_of(const kc_segment *segment, kc_state state) {
    return state.is_paged ? segment->pool + state.offset * segment->pool_tokens : segment->fixed + state.offset;
}

#endif
