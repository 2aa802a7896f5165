/* Joins the neighbours of lowest rank, leftmost first, until none can be joined. */
#include "bpe.h"

#include <string.h>

/* In a list linked by position. A part that has joined the one before it has KC_NO_TOKEN. */
typedef struct {
    uint32_t token, previous, next;
} part;

static uint32_t whole_word(const uint32_t *file, kc_text word) {
    kc_table words = kc_table_of(file, KC_WHOLE_WORDS);
    for (size_t low = 0, high = words.count; low < high;) {
        size_t middle = (low + high) / 2;
        kc_text other = kc_printed(file, words.words[middle]);
        size_t theirs = kc_length(other), ours = kc_length(word);
        int order = memcmp(other.start, word.start, theirs < ours ? theirs : ours);
        if (!order && theirs == ours) return words.words[middle];
        if (order ? order < 0 : theirs < ours) low = middle + 1;
        else high = middle;
    }
    return KC_NO_TOKEN;
}

static void add_part(const uint32_t *file, kc_buffer *parts, uint32_t token, bool *after_unknown) {
    bool fused = token == KC_NO_TOKEN && *after_unknown && kc_setting_of(file, KC_FUSES_UNKNOWN);
    if ((*after_unknown = token == KC_NO_TOKEN)) token = kc_setting_of(file, KC_UNKNOWN_TOKEN);
    uint32_t at = (uint32_t)(parts->length / sizeof(part));
    if (!fused && token != KC_NO_TOKEN) kc_append(parts, &(part){token, at - 1, at + 1}, sizeof(part));
}

/* A token for each character that has one, and else for each of its bytes. */
static void add_parts(const uint32_t *file, kc_buffer *parts, kc_text word) {
    const uint32_t *byte_tokens = kc_table_of(file, KC_BYTE_TOKENS).words;
    bool after_unknown = false;
    for (const uint8_t *at = word.start, *end = at; at < word.end; at = end) {
        const uint32_t *symbol = kc_row(kc_table_of(file, KC_SYMBOL_TOKENS), 2, 1, kc_next_character(&end), 0);
        bool by_bytes = !symbol;
        for (const uint8_t *byte = at; byte < end && !kc_setting_of(file, KC_IS_BYTE_LEVEL); byte++)
            by_bytes &= byte_tokens[*byte] != KC_NO_TOKEN;
        if (!by_bytes) add_part(file, parts, symbol ? symbol[1] : KC_NO_TOKEN, &after_unknown);
        for (; by_bytes && at < end; at++) add_part(file, parts, byte_tokens[*at], &after_unknown);
    }
}

static const uint32_t *merge_at(const uint32_t *file, const part *parts, uint32_t count, uint32_t at) {
    if (at >= count || parts[at].next >= count) return NULL;
    return kc_row(kc_table_of(file, KC_MERGES), 4, 2, parts[at].token, parts[parts[at].next].token);
}

/* The queue is a heap of a rank above a position. */
static void offer(kc_buffer *queue, const uint32_t *merge, uint32_t position) {
    if (!merge || !kc_extend(queue, sizeof(uint64_t))) return;
    uint64_t *heap = (uint64_t *)queue->bytes, entry = (uint64_t)merge[2] << 32 | position;
    size_t at = queue->length / sizeof entry - 1;
    for (; at && heap[(at - 1) / 2] > entry; at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = entry;
}

static uint64_t take_least(kc_buffer *queue) {
    size_t size = (queue->length -= sizeof(uint64_t)) / sizeof(uint64_t), at = 0;
    uint64_t *heap = (uint64_t *)queue->bytes, least = heap[0], last = heap[size];
    for (size_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && heap[child + 1] < heap[child];
        if (heap[child] >= last) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return least;
}

void kc_append_word(const uint32_t *file, kc_bpe *bpe, kc_text word, kc_buffer *tokens) {
    uint32_t whole = whole_word(file, word);
    if (whole != KC_NO_TOKEN) {
        kc_append(tokens, &whole, sizeof whole);
        return;
    }
    bpe->parts.length = 0;
    add_parts(file, &bpe->parts, word);
    part *parts = (part *)bpe->parts.bytes;
    uint32_t count = (uint32_t)(bpe->parts.length / sizeof(part));
    for (uint32_t at = 0; at < count; at++) offer(&bpe->queue, merge_at(file, parts, count, at), at);
    while (bpe->queue.length) {
        uint64_t entry = take_least(&bpe->queue);
        uint32_t at = (uint32_t)entry;
        const uint32_t *merge = merge_at(file, parts, count, at);
        if (!merge || merge[2] != entry >> 32) continue; /* an earlier merge has used one of the two */
        part *right = &parts[parts[at].next];
        parts[at].token = merge[3], parts[at].next = right->next, right->token = KC_NO_TOKEN;
        if (right->next < count) parts[right->next].previous = at;
        offer(&bpe->queue, merge_at(file, parts, count, parts[at].previous), parts[at].previous);
        offer(&bpe->queue, merge_at(file, parts, count, at), at);
    }
    for (uint32_t at = 0; at < count; at = parts[at].next) kc_append(tokens, &parts[at].token, sizeof(uint32_t));
    tokens->failed |= bpe->parts.failed || bpe->queue.failed;
}
