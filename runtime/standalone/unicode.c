#include "unicode.h"

#include <stdlib.h>
#include <string.h>

void *kc_extend(kc_buffer *buffer, size_t bytes) {
    if (!buffer->failed && (!buffer->bytes || bytes > buffer->room - buffer->length)) {
        size_t room = 2 * (buffer->length + bytes) + 64;
        uint8_t *grown = realloc(buffer->bytes, room);
        if (grown) buffer->bytes = grown, buffer->room = room;
        buffer->failed = !grown;
    }
    if (buffer->failed) return NULL;
    buffer->length += bytes;
    return buffer->bytes + buffer->length - bytes;
}

void kc_append(kc_buffer *buffer, const void *from, size_t bytes) {
    void *to = kc_extend(buffer, bytes);
    if (to) memcpy(to, from, bytes);
}

kc_text kc_text_of(const kc_buffer *buffer) {
    const uint8_t *start = buffer->bytes ? buffer->bytes : (const uint8_t *)"";
    return (kc_text){start, start + (buffer->failed ? 0 : buffer->length)};
}

size_t kc_valid_start(kc_text text, bool *whole) {
    uint8_t first = text.start[0];
    size_t needed = first < 0x80 ? 1 : first < 0xc2 ? 0 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : first < 0xf5 ? 4 : 0;
    /* The second byte rules out long spellings, surrogates and what lies past U+10FFFF. */
    uint8_t low = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
    uint8_t high = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
    size_t valid = needed > 0;
    for (; valid < needed && valid < kc_length(text); valid++, low = 0x80, high = 0xbf)
        if (text.start[valid] < low || text.start[valid] > high) break;
    *whole = needed && valid == needed;
    return valid;
}

uint32_t kc_next_character(const uint8_t **at) {
    uint32_t character = *(*at)++;
    int more = (character >= 0xc0) + (character >= 0xe0) + (character >= 0xf0);
    if (more) character &= 0x3fu >> more;
    while (more--) character = character << 6 | (*(*at)++ & 0x3f);
    return character;
}

const uint8_t *kc_step_back(const uint8_t *at) {
    while ((*--at & 0xc0) == 0x80) continue;
    return at;
}

static void append_character(kc_buffer *out, uint32_t character) {
    int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    uint8_t bytes[4] = {(uint8_t)((more ? 0xf80u >> more & 0xf0 : 0) | character >> 6 * more)};
    for (int i = 1; i <= more; i++) bytes[i] = 0x80 | (character >> 6 * (more - i) & 0x3f);
    kc_append(out, bytes, (size_t)more + 1);
}

bool kc_is_in(const uint32_t *file, uint32_t set, const uint8_t *character) {
    const uint32_t *row = kc_row_up_to(kc_table_of(file, KC_CLASSES), 3, 1, kc_next_character(&character), 0);
    return row[1 + set / 32] >> set % 32 & 1;
}

kc_text kc_trim(const uint32_t *file, uint32_t set, kc_text text, bool start, bool end) {
    while (start && kc_length(text) && kc_is_in(file, set, text.start)) kc_next_character(&text.start);
    while (end && kc_length(text) && kc_is_in(file, set, kc_step_back(text.end))) text.end = kc_step_back(text.end);
    return text;
}

typedef struct {
    uint32_t character, class;
    size_t place;
} mark;

static int by_class(const void *left, const void *right) {
    const mark *a = left, *b = right;
    return a->class != b->class ? (a->class < b->class ? -1 : 1) : a->place < b->place ? -1 : 1;
}

void kc_append_composed(const uint32_t *file, kc_text text, kc_buffer *out) {
    kc_buffer decomposed = {0};
    for (const uint8_t *at = text.start; at < text.end;) {
        uint32_t own[5] = {0, kc_next_character(&at)};
        const uint32_t *listed = kc_row(kc_table_of(file, KC_DECOMPOSITIONS), 5, 1, own[1], 0);
        const uint32_t *parts = listed ? listed : own;
        for (int i = 1; i < 5 && (i == 1 || parts[i]); i++) {
            const uint32_t *class = kc_row(kc_table_of(file, KC_COMBINING), 2, 1, parts[i], 0);
            kc_append(&decomposed, &(mark){parts[i], class ? class[1] : 0, decomposed.length}, sizeof(mark));
        }
    }
    mark *marks = (mark *)decomposed.bytes;
    size_t count = decomposed.failed ? 0 : decomposed.length / sizeof(mark), kept = 0, starter = SIZE_MAX;
    for (size_t first = 0, end; first < count; first = end + 1) {
        for (end = first; end < count && marks[end].class;) end++;
        qsort(marks + first, end - first, sizeof(mark), by_class);
    }
    for (size_t i = 0; i < count; i++) {
        bool reaches = starter != SIZE_MAX && (starter + 1 == kept || marks[kept - 1].class < marks[i].class);
        kc_table pairs = kc_table_of(file, KC_COMPOSITIONS);
        const uint32_t *both = reaches ? kc_row(pairs, 3, 2, marks[starter].character, marks[i].character) : NULL;
        if (both) marks[starter].character = both[2];
        else if (!(marks[kept++] = marks[i]).class) starter = kept - 1;
    }
    for (size_t i = 0; i < kept; i++) append_character(out, marks[i].character);
    out->failed |= decomposed.failed;
    free(decomposed.bytes);
}

/* RUN takes as many of a set as it can, between two counts. EITHER tries the next row, and then its operand's. Rows
 * only lead forwards, so the recursion is no deeper than the pattern is long. */
typedef enum { RUN, EITHER, JUMP, NOT_BEFORE, MATCH } kc_opcode;

const uint8_t *kc_match(const uint32_t *file, uint32_t row, kc_text text) {
    const uint32_t *step = kc_table_of(file, KC_PATTERNS).words + 4 * row;
    const uint8_t *end = NULL;
    switch ((kc_opcode)step[0]) {
    case RUN: {
        size_t taken = 0;
        for (; taken < step[3] && kc_length(text) && kc_is_in(file, step[1], text.start); taken++)
            kc_next_character(&text.start);
        for (; taken >= step[2]; taken--, text.start = kc_step_back(text.start))
            if ((end = kc_match(file, row + 1, text)) || !taken) break;
        return end;
    }
    case EITHER: return (end = kc_match(file, row + 1, text)) ? end : kc_match(file, step[1], text);
    case JUMP: return kc_match(file, step[1], text);
    case NOT_BEFORE:
        return kc_length(text) && kc_is_in(file, step[1], text.start) ? NULL : kc_match(file, row + 1, text);
    case MATCH: break;
    }
    return text.start;
}
