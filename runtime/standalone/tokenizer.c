/* Cuts out added tokens, normalizes, splits into words, and cuts those into tokens. */
#include "tokenizer.h"

#include <stdlib.h>
#include <string.h>

#include "bpe.h"
#include "pieces.h"

enum { MAX_TEXT_BYTES = 1 << 28 };

static const char SPACE_MARK[3] = {'\xe2', '\x96', '\x81'};

typedef struct {
    const uint32_t *file;
    bool takes_controls;
    kc_buffer *tokens, normalized, prefixed;
    kc_bpe bpe;
} encoder;

/* Each match, and each stretch between matches, goes on to the next pattern. */
static void split(encoder *self, size_t pattern, kc_text text) {
    kc_table starts = kc_table_of(self->file, KC_PATTERN_STARTS);
    if (!kc_length(text)) return;
    if (pattern == starts.count) {
        switch ((kc_subwords)kc_setting_of(self->file, KC_SUBWORDS)) {
        case KC_BPE: kc_append_word(self->file, &self->bpe, text, self->tokens); break;
        case KC_WORD_PIECE: kc_append_word_pieces(self->file, text, self->tokens); break;
        case KC_UNIGRAM: kc_append_unigrams(self->file, text, &self->bpe.parts, self->tokens); break;
        }
        return;
    }
    for (const uint8_t *at = text.start; at < text.end;) {
        const uint8_t *end = kc_match(self->file, starts.words[pattern], (kc_text){at, text.end});
        if (end) {
            split(self, pattern + 1, (kc_text){text.start, at});
            split(self, pattern + 1, (kc_text){at, end});
            text.start = at = end;
        } else {
            kc_next_character(&at);
        }
    }
    split(self, pattern + 1, text);
}

static void append_marked(kc_buffer *out, kc_text text, bool marks) {
    for (const uint8_t *at = text.start; at < text.end; at++) {
        if (marks && *at == ' ') kc_append(out, SPACE_MARK, sizeof SPACE_MARK);
        else kc_append(out, at, 1);
    }
}

/* Drops all white space, and starts each word with a mark. */
static void append_marked_words(const uint32_t *file, kc_buffer *out, kc_text text) {
    while (kc_length(text = kc_trim(file, KC_SPACES, text, true, false))) {
        const uint8_t *word = text.start;
        while (kc_length(text) && !kc_is_in(file, KC_SPACES, text.start)) kc_next_character(&text.start);
        size_t bytes = (size_t)(text.start - word);
        if (bytes < sizeof SPACE_MARK || memcmp(word, SPACE_MARK, sizeof SPACE_MARK))
            kc_append(out, SPACE_MARK, sizeof SPACE_MARK);
        kc_append(out, word, bytes);
    }
}

static void encode_normalized(encoder *self, kc_text text) {
    bool marks = kc_setting_of(self->file, KC_MARKS_LATER);
    bool has_mark = marks && kc_length(text) >= sizeof SPACE_MARK && !memcmp(text.start, SPACE_MARK, sizeof SPACE_MARK);
    bool prefixes = kc_setting_of(self->file, self->tokens->length ? KC_PREFIXES_OTHERS : KC_PREFIXES_FIRST);
    self->prefixed.length = 0;
    if (prefixes && *text.start != ' ' && !has_mark)
        kc_append(&self->prefixed, marks ? SPACE_MARK : " ", marks ? 3 : 1);
    if (kc_setting_of(self->file, KC_SPLITS_AT_SPACES)) append_marked_words(self->file, &self->prefixed, text);
    else append_marked(&self->prefixed, text, marks);
    split(self, 0, kc_text_of(&self->prefixed));
}

/* Gives `between` each stretch that is not an added token, and never an empty one. */
static void cut_out(encoder *self, kc_table_name name, kc_text text, void (*between)(encoder *, kc_text)) {
    const uint32_t *file = self->file;
    const uint8_t *done = text.start;
    for (const uint8_t *at = text.start, *end; at < text.end; at = end) {
        const uint32_t *row = kc_longest(kc_start_search(file, name), (kc_text){at, text.end});
        end = at + (row ? row[1] : 1);
        if (!row || at < done || (row[3] & KC_CONTROL && !self->takes_controls)) continue;
        if (row[3] & KC_SINGLE_WORD && ((at > text.start && kc_is_in(file, KC_WORD_CHARACTERS, kc_step_back(at))) ||
                                        (end < text.end && kc_is_in(file, KC_WORD_CHARACTERS, end))))
            continue;
        kc_text before = kc_trim(file, KC_SPACES, (kc_text){done, at}, false, row[3] & KC_STRIPS_LEFT);
        if (kc_length(before)) between(self, before);
        kc_append(self->tokens, &row[2], sizeof *row);
        done = kc_trim(file, KC_SPACES, (kc_text){end, text.end}, row[3] & KC_STRIPS_RIGHT, false).start;
    }
    if (done < text.end) between(self, (kc_text){done, text.end});
}

static void normalize(encoder *self, kc_text text) {
    self->normalized.length = 0;
    if (kc_setting_of(self->file, KC_PREPENDS_MARK)) kc_append(&self->normalized, SPACE_MARK, sizeof SPACE_MARK);
    kc_subwords subwords = kc_setting_of(self->file, KC_SUBWORDS);
    if (subwords == KC_WORD_PIECE) kc_append_respelled(self->file, text, &self->normalized);
    else if (subwords == KC_UNIGRAM) kc_append_mapped(self->file, text, &self->normalized);
    else if (kc_setting_of(self->file, KC_COMPOSES)) kc_append_composed(self->file, text, &self->normalized);
    else append_marked(&self->normalized, text, kc_setting_of(self->file, KC_MARKS_SPACES));
    cut_out(self, KC_ADDED_NORMALIZED, kc_text_of(&self->normalized), encode_normalized);
}

void kc_encode(const uint32_t *file, kc_text text, bool takes_controls, kc_buffer *tokens) {
    encoder self = {.file = file, .takes_controls = takes_controls, .tokens = tokens};
    cut_out(&self, KC_ADDED, text, normalize);
    tokens->failed |= self.normalized.failed || self.prefixed.failed;
    free(self.normalized.bytes), free(self.prefixed.bytes), free(self.bpe.parts.bytes), free(self.bpe.queue.bytes);
}

/* The prefix comes exactly once, however often the text spells it. */
static void add_prefix(kc_table prefix, kc_buffer *tokens) {
    size_t bytes = prefix.count * sizeof *prefix.words, skipped = 0, length = tokens->length;
    if (!bytes || !kc_extend(tokens, bytes)) return;
    while (length - skipped >= bytes && !memcmp(tokens->bytes + skipped, prefix.words, bytes)) skipped += bytes;
    memmove(tokens->bytes + bytes, tokens->bytes + skipped, length - skipped);
    memcpy(tokens->bytes, prefix.words, bytes);
    tokens->length -= skipped;
}

bool kc_is_utf8(kc_text text) {
    bool whole = true;
    while (whole && kc_length(text)) text.start += kc_valid_start(text, &whole);
    return whole;
}

kcm_status kc_check_text(kc_text text) {
    return kc_length(text) > MAX_TEXT_BYTES ? KCM_BAD_ARGUMENT : kc_is_utf8(text) ? KCM_OK : KCM_NOT_UTF8;
}

bool kc_has_word(const uint32_t *file, kc_table_name words, kc_text text) {
    for (; kc_length(text); kc_next_character(&text.start))
        if (kc_longest(kc_start_search(file, words), text)) return true;
    return false;
}

kcm_status kc_tokenize(const uint32_t *file, kc_text text, kcm_form form, size_t images, kc_buffer *tokens) {
    if (form == KCM_CHAT)
        return kc_tokenize_chat(file, &(kcm_message){(const char *)text.start, kc_length(text)}, 1, images, tokens);
    kcm_status status = kc_check_text(text);
    if (status) return status;
    tokens->length = 0;
    tokens->failed = false;
    kc_encode(file, text, true, tokens);
    if (form == KCM_RAW) add_prefix(kc_table_of(file, KC_PROMPT_PREFIX), tokens);
    return tokens->failed ? KCM_OUT_OF_MEMORY : KCM_OK;
}
