/* kv_codes.v1: a cache of integers, in the chunks and pages of kv_chunks.v1. A word is 32 bits: two codes of 16 bits,
 * or four of 8 that are stored plus 128. A head, padded with zeros to a multiple of 16, has in each chunk:
 *
 *   keys          [panel of 16 tokens][word of dimensions][token]
 *   key scales    [token], FP32
 *   value scales  [token], FP32
 *   values        [panel of 16 dimensions][word of tokens][dimension]
 *
 * So each product reads its operand front to back. */
#ifndef KC_KV_CODES_H
#define KC_KV_CODES_H

#include "layout/kv_cache.h"

typedef enum { KC_KV_F16, KC_KV_I16, KC_KV_Q8, KC_KV_F32 } kc_kv_type;

/* Such a cache has the layout kv_chunks.v1, in which FP32 numbers lie as FP16 ones do. */
KC_INLINE bool kc_holds_floats(kc_kv_type type) { return type == KC_KV_F16 || type == KC_KV_F32; }

/* One head of one chunk, in either layout. A cache of floats has no scales. */
typedef struct {
    uint8_t *keys, *values;
    float *key_scales, *value_scales;
} kc_kv_head;

KC_INLINE size_t kc_code_bytes(kc_kv_type type) { return type == KC_KV_Q8 ? 1 : type == KC_KV_F32 ? 4 : 2; }
KC_INLINE size_t kc_codes_per_word(kc_kv_type type) { return 4 / kc_code_bytes(type); }

/* Of the keys of one head and chunk. */
KC_INLINE size_t kc_keys_bytes(kc_kv_type type, size_t head_size) {
    return KC_KV_CHUNK * (kc_holds_floats(type) ? head_size : kc_padded_head(head_size)) * kc_code_bytes(type);
}

KC_INLINE kc_kv_head kc_kv_head_at(kc_kv_type type, const kc_segment *segment, kc_state cache, size_t chunk, size_t head,
                                   size_t heads, size_t head_size) {
    size_t keys_bytes = kc_keys_bytes(type, head_size);
    size_t values_bytes = KC_KV_CHUNK * kc_padded_head(head_size) * kc_code_bytes(type);
    size_t head_bytes = keys_bytes + values_bytes + (kc_holds_floats(type) ? 0 : 2 * KC_KV_CHUNK * sizeof(float));
    uint8_t *keys = kc_state_of(segment, cache);
    keys += (kc_chunk_slot(segment, cache, chunk) * heads + head) * head_bytes;
    if (kc_holds_floats(type)) return (kc_kv_head){.keys = keys, .values = keys + keys_bytes};
    float *scales = (float *)(keys + keys_bytes);
    return (kc_kv_head){keys, (uint8_t *)(scales + 2 * KC_KV_CHUNK), scales, scales + KC_KV_CHUNK};
}

/* In a latent cache a head ends with its keys and their scales, which stand for the values too. */
KC_INLINE kc_kv_head kc_latent_head_at(kc_kv_type type, const kc_segment *segment, kc_state cache, size_t chunk,
                                       size_t head, size_t heads, size_t head_size) {
    size_t keys_bytes = kc_keys_bytes(type, head_size);
    size_t head_bytes = keys_bytes + (kc_holds_floats(type) ? 0 : KC_KV_CHUNK * sizeof(float));
    uint8_t *keys = kc_state_of(segment, cache);
    keys += (kc_chunk_slot(segment, cache, chunk) * heads + head) * head_bytes;
    float *scales = kc_holds_floats(type) ? NULL : (float *)(keys + keys_bytes);
    return (kc_kv_head){.keys = keys, .key_scales = scales, .value_scales = scales};
}

#endif
