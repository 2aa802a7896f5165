/* Prefetching for data that is read once, front to back, from memory.
 *
 * One core gets about half as much again from memory when it reads several pages at once. So the fetches walk the
 * pages of the next window side by side, while the arithmetic goes through the current one in order. */
#ifndef KC_STREAM_H
#define KC_STREAM_H

#include "kernel.h"

enum { KC_CACHE_LINE = 64, KC_PAGE = 4096, KC_WAYS = 8, KC_WINDOW = KC_WAYS * KC_PAGE };

/* Zero at first. Prefetches are hints, so these addresses may lie outside any object. */
typedef struct {
    uintptr_t origin;
    size_t fetched;
} kc_stream;

/* Starts afresh, unless the reading goes on about where it stopped. */
KC_INLINE void kc_stream_seek(kc_stream *stream, const void *at) {
    if (stream->origin + stream->fetched - (uintptr_t)at > 2 * KC_WINDOW) *stream = (kc_stream){(uintptr_t)at, 0};
}

/* Keeps the fetches a window ahead of `at`. */
KC_INLINE void kc_stream_advance(kc_stream *stream, const void *at) {
    for (size_t due = (uintptr_t)at - stream->origin + KC_WINDOW; stream->fetched < due;) {
        size_t within = stream->fetched % KC_WINDOW;
        uintptr_t first = stream->origin + stream->fetched - within + within / KC_WAYS;
        KC_UNROLL for (size_t way = 0; way < KC_WAYS; way++) __builtin_prefetch((void *)(first + way * KC_PAGE));
        stream->fetched += KC_WAYS * KC_CACHE_LINE;
    }
}

/* For data that is about to be read in another order. */
KC_INLINE void kc_fetch_all(const uint8_t *start, size_t bytes) {
    if (bytes >= KC_WINDOW) kc_stream_advance(&(kc_stream){(uintptr_t)start, 0}, start + bytes - KC_WINDOW);
}

KC_INLINE void kc_prefetch_near(const void *base, size_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)base + offset));
}

/* For data that is wanted much later: it goes to the second-level cache. */
KC_INLINE void kc_prefetch(const void *base, size_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)base + offset), 0, 2);
}

#endif
