/* kv_chunks.v1: an FP16 cache ordered [chunk of 128 tokens][head], so that a decode step reads it front to back. A
 * chunk lies in a ring, or in the page that the sequence names. A head's part of a chunk is its keys as
 * [dimension][token], then its values as [token][dimension, padded to 16]. Either way a vector's lanes are separate
 * outputs. */
#ifndef KC_KV_CACHE_H
#define KC_KV_CACHE_H

#include "kernel.h"

enum { KC_KV_CHUNK = 128 };

KC_INLINE size_t kc_padded_head(size_t head_size) { return kc_round_up(head_size, 16); }

/* `chunk` counts from the start of the sequence, also in a ring. */
KC_INLINE size_t kc_chunk_slot(const kc_segment *segment, kc_state cache, size_t chunk) {
    return cache.ring ? chunk % (cache.ring / KC_KV_CHUNK) : segment->pages[chunk];
}

KC_INLINE uint16_t *kc_chunk_keys(const kc_segment *segment, kc_state cache, size_t chunk, size_t head, size_t heads,
                                  size_t head_size) {
    size_t slot = kc_chunk_slot(segment, cache, chunk) * heads + head;
    return (uint16_t *)kc_state_of(segment, cache) + slot * KC_KV_CHUNK * (head_size + kc_padded_head(head_size));
}

/* The first token that the query of `token` sees. */
KC_INLINE size_t kc_first_visible(kc_state cache, size_t token) {
    return cache.window ? kc_excess(token + 1, cache.window) : 0;
}

/* How far a chunk's values lie after its keys. */
KC_INLINE size_t kc_values_offset(size_t head_size) { return KC_KV_CHUNK * head_size; }

#endif
