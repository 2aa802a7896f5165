#include "kv_append/head.h"
#include "layout/kv_cache.h"

void kc_kv_append(kc_state cache, const float *keys, const float *values, kc_segments segments, size_t kv_heads,
                  size_t head_size, kc_work *work) {
    for (const kc_segment *segment = segments.items; segment < segments.items + segments.count; segment++) {
        size_t end = segment->start + segment->rows, first_chunk = segment->start / KC_KV_CHUNK;
        KC_FOR_TILES(tile, work, (kc_ceil_div(end, KC_KV_CHUNK) - first_chunk) * kv_heads) {
            size_t chunk = first_chunk + tile / kv_heads, head = tile % kv_heads;
            uint16_t *to = kc_chunk_keys(segment, cache, chunk, head, kv_heads, head_size);
            size_t index = chunk == first_chunk ? segment->start : chunk * KC_KV_CHUNK;
            for (; index < kc_min(end, (chunk + 1) * KC_KV_CHUNK); index++) {
                size_t from = ((segment->first_row + index - segment->start) * kv_heads + head) * head_size;
                size_t token = index % KC_KV_CHUNK;
                uint16_t *value = to + kc_values_offset(head_size) + token * kc_padded_head(head_size);
                kc_store_head(to + token, KC_KV_CHUNK, value, keys + from, values + from, head_size);
            }
        }
    }
}
