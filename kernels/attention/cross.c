/* Attention to an encoder's keys and values. They lie head by head in chunks, so a query reads them front to back. */
#include "attention/softmax.h"
#include "kv_append/head.h"

static void multiply(const kc_product *product) { kc_multiply(KC_F16, KC_FETCH_B, product); }

KC_INLINE size_t chunk_offset(size_t head, size_t first, size_t length, size_t head_size) {
    return 2 * (head * length + first) * head_size;
}

void kc_kv_panels(void *panels, const float *keys, const float *values, size_t length, size_t width, size_t head_size,
                  kc_work *work) {
    size_t heads = width / head_size;
    KC_FOR_TILES(tile, work, kc_ceil_div(length, KC_KV_CHUNK) * heads) {
        size_t head = tile % heads, first = tile / heads * KC_KV_CHUNK, tokens = kc_min(KC_KV_CHUNK, length - first);
        uint16_t *to = (uint16_t *)panels + chunk_offset(head, first, length, head_size);
        for (size_t token = 0; token < tokens; token++) {
            size_t from = (first + token) * width + head * head_size;
            kc_store_head(to + token, tokens, to + (tokens + token) * head_size, keys + from, values + from, head_size);
        }
    }
}

void kc_cross_attention(float *y, const float *q, const void *panels, size_t rows, size_t width, size_t length,
                        size_t head_size, float scale, void *scratch, kc_work *work) {
    size_t groups = kc_ceil_div(rows, QUERIES);
    partial *merged = scratch, *latest = partial_at(scratch, QUERIES, head_size);
    kc_stream stream = kc_stream_for(work);
    KC_FOR_TILES(tile, work, width / head_size * groups) {
        size_t head = tile / groups, row = tile % groups * QUERIES, count = kc_min(QUERIES, rows - row);
        for (size_t first = 0; first < length; first += KC_KV_CHUNK) {
            _Alignas(64) float scores[QUERIES][KC_KV_CHUNK];
            const uint16_t *keys = (const uint16_t *)panels + chunk_offset(head, first, length, head_size);
            size_t tokens = kc_min(KC_KV_CHUNK, length - first);
            partial *results = first ? latest : merged;
            kc_stream_seek(&stream, keys);

            /* In a short chunk the last vector of keys reaches into the values, and those scores are dropped. */
            kc_product product = scoring(scores[0], q + row * width + head * head_size, keys, count, tokens, head_size);
            product.a_stride = width, product.b_stride = tokens, product.stream = &stream;
            multiply(&product);
            for (size_t i = 0; i < count; i++) weigh(scores[i], 0, tokens, scale, partial_at(results, i, head_size));
            product = weighting(results, scores[0], keys + tokens * head_size, count, 0, tokens, head_size);
            product.stream = &stream;
            multiply(&product);
            for (size_t i = 0; first && i < count; i++)
                merge(KC_F16, partial_at(merged, i, head_size), partial_at(latest, i, head_size), head_size);
        }
        for (size_t i = 0; i < count; i++)
            finish(y + (row + i) * width + head * head_size, partial_at(merged, i, head_size), head_size);
    }
}
