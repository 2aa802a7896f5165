/* Byte-pair encoding of one word. */
#ifndef KC_BPE_H
#define KC_BPE_H

#include "unicode.h"

/* Working memory, kept from word to word. */
typedef struct {
    kc_buffer parts, queue;
} kc_bpe;

void kc_append_word(const uint32_t *file, kc_bpe *bpe, kc_text word, kc_buffer *tokens);

#endif
