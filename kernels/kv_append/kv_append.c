#include "layout/kv_cache.h"
#include "vector/vector.h"

KC_INLINE void append_head(uint16_t *keys, size_t token, const float *key, const float *value, size_t head_size) {
    uint16_t *values = keys + kc_values_offset(head_size) + token * kc_padded_head(head_size);
    for (size_t at = 0; at < head_size; at += KC_LANES) {
        uint16_t rounded[KC_LANES];
        size_t count = kc_min(KC_LANES, head_size - at);
        f_store_f16(rounded, f_load_some(key + at, count));
        for (size_t i = 0; i < count; i++) keys[(at + i) * KC_KV_CHUNK + token] = rounded[i];
        f_store_f16(count == KC_LANES ? values + at : rounded, f_load_some(value + at, count));
        if (count < KC_LANES) memcpy(values + at, rounded, count * sizeof *values);
    }
}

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
                append_head(to, index % KC_KV_CHUNK, keys + from, values + from, head_size);
            }
        }
    }
}
