/* After a recurrent state comes its journal, which notes what each drafted row would do to each of its matrices. */
#ifndef KC_JOURNAL_H
#define KC_JOURNAL_H

#include "kernel.h"

enum { KC_JOURNAL_ROWS = 7 };

/* For a state of [matrices][lines][width]. An entry has room for a number for each column and line, and one more. */
KC_INLINE float *kc_journal_entry(float *state, size_t matrices, size_t lines, size_t width, size_t matrix, size_t row) {
    float *journal = state + kc_round_up(matrices * lines * width, 16);
    return journal + (matrix * KC_JOURNAL_ROWS + row) * kc_round_up(width + lines + 1, 16);
}

#endif
