/* UTF-8, sets of characters, NFC and the patterns that split words. */
#ifndef KC_UNICODE_H
#define KC_UNICODE_H

#include "tables.h"

/* A growing array. Once memory has run out, `failed` stays set and nothing more is added. */
typedef struct {
    uint8_t *bytes;
    size_t length, room;
    bool failed;
} kc_buffer;

/* Gives the new bytes, or NULL. */
void *kc_extend(kc_buffer *buffer, size_t bytes);
void kc_append(kc_buffer *buffer, const void *from, size_t bytes);
kc_text kc_text_of(const kc_buffer *buffer);

/* How many of the bytes begin one character rightly, and whether they are all of it. */
size_t kc_valid_start(kc_text text, bool *whole);

/* These take valid UTF-8. */
uint32_t kc_next_character(const uint8_t **at);
const uint8_t *kc_step_back(const uint8_t *at);
bool kc_is_in(const uint32_t *file, uint32_t set, const uint8_t *character);
kc_text kc_trim(const uint32_t *file, uint32_t set, kc_text text, bool start, bool end);
void kc_append_composed(const uint32_t *file, kc_text text, kc_buffer *out);
/* Where a match that starts at the start of `text` ends, or NULL. */
const uint8_t *kc_match(const uint32_t *file, uint32_t row, kc_text text);

#endif
