/* Puts a segment's keys and values in a cache of any type. A latent cache takes no values. */
#ifndef KC_KV_APPEND_APPEND_H
#define KC_KV_APPEND_APPEND_H

#include "kv_append/codes.h"
#include "kv_append/head.h"
#include "partition.h"

/* One head of a chunk's `token`. */
KC_INLINE void kc_store_token(kc_kv_type type, kc_kv_head to, size_t token, const float *key, const float *value,
                              size_t head_size) {
    if (!kc_holds_floats(type)) {
        kc_store_codes(type, to, token, key, value, head_size);
        return;
    }
    void *held = value ? to.values + token * kc_padded_head(head_size) * kc_code_bytes(type) : NULL;
    if (type == KC_KV_F32) kc_copy_head((float *)to.keys + token, KC_KV_CHUNK, held, key, value, head_size);
    else kc_store_head((uint16_t *)to.keys + token, KC_KV_CHUNK, held, key, value, head_size);
}

/* The segment's tokens in one chunk of one head. */
KC_INLINE void append_piece(kc_kv_type type, kc_state cache, const float *keys, const float *values,
                            const kc_segment *segment, size_t chunk, size_t head, size_t kv_heads, size_t head_size) {
    kc_kv_head to = values ? kc_kv_head_at(type, segment, cache, chunk, head, kv_heads, head_size)
                           : kc_latent_head_at(type, segment, cache, chunk, head, kv_heads, head_size);
    size_t end = kc_min(segment->start + segment->rows, (chunk + 1) * KC_KV_CHUNK);
    for (size_t index = kc_max(segment->start, chunk * KC_KV_CHUNK); index < end; index++) {
        size_t from = ((segment->first_row + index - segment->start) * kv_heads + head) * head_size;
        size_t token = index % KC_KV_CHUNK;
        const float *value = values ? values + from : NULL;
        kc_store_token(type, to, token, keys + from, value, head_size);
    }
}

/* The grid has a row for each chunk. */
KC_INLINE void kc_append_segment(kc_kv_type type, kc_state cache, const float *keys, const float *values,
                                 const kc_segment *segment, size_t kv_heads, size_t head_size, kc_work *work) {
    size_t first_chunk = segment->start / KC_KV_CHUNK;
    size_t chunks = kc_ceil_div(segment->start + segment->rows, KC_KV_CHUNK) - first_chunk;
    KC_FOR_BLOCKS(block, work, .rows = chunks, .width = kv_heads * head_size, .unit = head_size, .size = head_size)
        for (size_t chunk = first_chunk + block.first_row; chunk < first_chunk + block.end_row; chunk++)
            for (size_t head = block.first / head_size; head * head_size < block.end; head++)
                append_piece(type, cache, keys, values, segment, chunk, head, kv_heads, head_size);
}

#endif
