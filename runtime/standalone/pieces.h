/* WordPiece and Unigram, and the normalizers that go with them. Each appends to its last argument. */
#ifndef KC_PIECES_H
#define KC_PIECES_H

#include "unicode.h"

void kc_append_respelled(const uint32_t *file, kc_text text, kc_buffer *out);
void kc_append_word_pieces(const uint32_t *file, kc_text word, kc_buffer *tokens);

/* `out` must be empty. */
void kc_append_mapped(const uint32_t *file, kc_text text, kc_buffer *out);
void kc_append_unigrams(const uint32_t *file, kc_text word, kc_buffer *scratch, kc_buffer *tokens);

#endif
