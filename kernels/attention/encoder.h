/* Attention in which every row sees every row. The first stage fills a cache in shared scratch. */
#include "kv_append/append.h"

void FULL_ATTENTION(float *y, const float *q, const float *keys, const float *values, size_t rows,
                    size_t width, size_t kv_width, size_t head_size, float scale, void *shared,
                    void *scratch, int stage, kc_work *work) {
    kc_segment segment = {.rows = rows, .fixed = shared};
    kc_state cache = {.ring = kc_round_up(rows, KC_KV_CHUNK)};
    size_t kv_heads = kv_width / head_size;
    query_set set = {.segment = &segment, .cache = cache, .kv_heads = kv_heads, .group = width / kv_width,
                     .head_size = head_size, .value_size = head_size, .scale = scale, .sees_all = true};
    if (stage == 0) kc_append_segment(CACHE, cache, keys, values, &segment, kv_heads, head_size, work);
    else attend_blocks(y, q, set, scratch, work);
}
