/* Cuts heads into pieces of whole columns, where there are more threads than heads. */
#ifndef KC_RECURRENT_PIECES_H
#define KC_RECURRENT_PIECES_H

#include "kernel.h"

enum { KC_NARROWEST_PIECE = 32 };

typedef struct {
    size_t head, first, end;
} kc_head_piece;

/* Each piece repeats some work, so there are no more than threads. */
KC_INLINE size_t kc_pieces_of_head(size_t heads, size_t columns, const kc_work *work) {
    return kc_max(1, kc_min(kc_threads(work) / heads, columns / KC_NARROWEST_PIECE));
}

KC_INLINE kc_head_piece kc_piece_at(size_t tile, size_t pieces, size_t columns) {
    size_t units = columns / KC_NARROWEST_PIECE;
    size_t piece = tile % pieces;
    size_t end = piece + 1 == pieces ? columns : units * (piece + 1) / pieces * KC_NARROWEST_PIECE;
    return (kc_head_piece){tile / pieces, units * piece / pieces * KC_NARROWEST_PIECE, end};
}

#endif
