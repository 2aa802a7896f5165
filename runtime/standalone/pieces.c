/* The twins of word_piece.rs and unigram.rs in crates/text/src/encoder. */
#include "pieces.h"

#include <string.h>

void kc_append_respelled(const uint32_t *file, kc_text text, kc_buffer *out) {
    for (const uint8_t *at = text.start, *end = at; at < text.end; at = end) {
        const uint32_t *row = kc_row_up_to(kc_table_of(file, KC_RESPELLINGS), 4, 1, kc_next_character(&end), 0);
        if (row[1] == KC_SET_APART) kc_append(out, " ", 1);
        if (row[1] == KC_REPLACED) kc_append(out, kc_bytes_of(file, KC_SPELLINGS).start + row[2], row[3]);
        else kc_append(out, at, (size_t)(end - at));
        if (row[1] == KC_SET_APART) kc_append(out, " ", 1);
    }
}

void kc_append_word_pieces(const uint32_t *file, kc_text word, kc_buffer *tokens) {
    if (kc_is_in(file, KC_SPACES, word.start)) return;
    size_t earlier = tokens->length, characters = 0;
    for (const uint8_t *at = word.start; at < word.end; kc_next_character(&at)) characters++;
    kc_search search = kc_start_search(file, KC_PIECES);
    const uint32_t *row;
    while (characters <= kc_setting_of(file, KC_LONGEST_WORD) && (row = kc_longest(search, word))) {
        kc_append(tokens, &row[2], sizeof *row);
        word.start += row[1] - search.depth;
        while (search.depth < 2) kc_narrow(&search, '#');
    }
    if (!kc_length(word)) return;
    tokens->length = earlier;
    kc_append(tokens, &(uint32_t){kc_setting_of(file, KC_UNKNOWN_TOKEN)}, sizeof(uint32_t));
}

static size_t offset_in(uint32_t unit) { return unit >> 10 << (unit & 0x200 ? 8 : 0); }

/* What replaces the shortest key that `text` starts with, or NULL. The map is the size of a double-array trie, the trie,
 * and then strings. */
static const char *mapped(const uint32_t *file, kc_text text) {
    kc_table map = kc_table_of(file, KC_CHARACTER_MAP);
    if (map.count < 8) return NULL;
    const uint32_t *units = map.words + 1;
    size_t count = map.words[0] / 4, node = offset_in(units[0]);
    for (const uint8_t *at = text.start; at < text.end && *at; at++) {
        if ((node ^= *at) >= count || (units[node] & 0x800000ffu) != *at) return NULL;
        bool has_leaf = units[node] & 0x100;
        node ^= offset_in(units[node]);
        if (has_leaf && node < count) return (const char *)(units + count) + (units[node] & 0x7fffffff);
    }
    return NULL;
}

void kc_append_mapped(const uint32_t *file, kc_text text, kc_buffer *out) {
    enum { LONGEST_WHOLE = 5 }; /* a longer grapheme is looked up character by character */
    while (kc_length(text)) {
        const uint8_t *end = kc_match(file, kc_setting_of(file, KC_GRAPHEME), text);
        const char *whole = end - text.start <= LONGEST_WHOLE ? mapped(file, (kc_text){text.start, end}) : NULL;
        if (whole) kc_append(out, whole, strlen(whole));
        for (const uint8_t *at = text.start, *next = at; !whole && at < end; at = next) {
            kc_next_character(&next);
            const char *own = mapped(file, (kc_text){at, next});
            kc_append(out, own ? own : (const char *)at, own ? strlen(own) : (size_t)(next - at));
        }
        text.start = end;
    }
    kc_text all = kc_trim(file, KC_SPACES, kc_text_of(out), false, kc_setting_of(file, KC_STRIPS_END));
    bool joins = kc_setting_of(file, KC_JOINS_SPACES);
    out->length = 0;
    for (const uint8_t *at = all.start; at < all.end; at++)
        if (!joins || *at != ' ' || !out->length || out->bytes[out->length - 1] != ' ') out->bytes[out->length++] = *at;
}

/* The last token of the best way to spell a word up to some byte. */
typedef struct {
    double score;
    size_t start;
    uint32_t token;
} best;

static void offer(const uint32_t *file, best *bests, size_t start, size_t end, uint32_t token, size_t score_index) {
    double score;
    memcpy(&score, kc_table_of(file, KC_SCORES).words + 2 * score_index, sizeof score);
    score += bests[start].score;
    if (score > bests[end].score) bests[end] = (best){score, start, token};
}

void kc_append_unigrams(const uint32_t *file, kc_text word, kc_buffer *scratch, kc_buffer *tokens) {
    uint32_t unknown = kc_setting_of(file, KC_UNKNOWN_TOKEN);
    size_t length = kc_length(word), earlier = tokens->length;
    scratch->length = 0;
    best *bests = kc_extend(scratch, (length + 1) * sizeof *bests);
    if ((tokens->failed |= !bests)) return;
    for (size_t end = 0; end <= length; end++) bests[end] = (best){end ? -__builtin_inf() : 0, 0, unknown};
    for (const uint8_t *at = word.start, *next = at; at < word.end; at = next) {
        kc_next_character(&next);
        size_t start = (size_t)(at - word.start), one_character = (size_t)(next - word.start);
        kc_search search = kc_start_search(file, KC_PIECES);
        for (size_t end = start + 1; end <= length && (search.low < search.high || end <= one_character); end++) {
            const uint32_t *row = kc_narrow(&search, word.start[end - 1]);
            if (row) offer(file, bests, start, end, row[2], row[2] + (size_t)1);
            else if (end == one_character) offer(file, bests, start, end, unknown, 0);
        }
    }
    for (size_t end = length, later = KC_NO_TOKEN; end; later = bests[end].token, end = bests[end].start)
        if (bests[end].token != unknown || later != unknown) kc_append(tokens, &bests[end].token, sizeof(uint32_t));
    if (tokens->failed) return;
    uint32_t *first = (uint32_t *)(tokens->bytes + earlier), *last = (uint32_t *)(tokens->bytes + tokens->length);
    for (uint32_t moved; first < --last; first++) moved = *first, *first = *last, *last = moved;
}
