/* Cuts a [rows][width] array into tiles of about KC_TILE_FLOATS, so that one long row is shared out too. */
#ifndef KC_ELEMENTWISE_TILES_H
#define KC_ELEMENTWISE_TILES_H

#include "layout/activations.h"
#include "partition.h"

enum { KC_TILE_FLOATS = 2048, KC_TILE_CHUNKS = KC_TILE_FLOATS / KC_CHUNK };

/* Runs the statement that follows for each row of each block. Rows are cut at multiples of `unit`. */
#define KC_FOR_BLOCK_ROWS(row, block, work, rows, width, unit)    \
    KC_FOR_BLOCKS(block, work, rows, width, unit, KC_TILE_FLOATS) \
        for (size_t row = block.first_row; row < block.end_row; row++)

/* The same for each chunk of each row. */
#define KC_FOR_ROW_CHUNKS(row, chunk, work, rows, width)        \
    KC_FOR_BLOCK_ROWS(row, block_, work, rows, width, KC_CHUNK) \
        for (size_t chunk = block_.first / KC_CHUNK; chunk * KC_CHUNK < block_.end; chunk++)

/* How many whole rows make a tile. */
KC_INLINE size_t kc_rows_per_tile(size_t width) { return kc_ceil_div(KC_TILE_FLOATS, width); }

/* The same for each whole row. Here `width` only says how much work one is. */
#define KC_FOR_ROWS(row, work, rows, width) KC_FOR_BLOCK_ROWS(row, block_, work, rows, width, width)

/* The same for each run of `unit` elements, such as a head. `at` is the place of its first in the array. */
#define KC_FOR_RUNS(row, at, work, rows, width, unit)       \
    KC_FOR_BLOCK_ROWS(row, block_, work, rows, width, unit) \
        for (size_t at = row * (width) + block_.first; at < row * (width) + block_.end; at += (unit))

/* Sets y[i] to `expression`, in which a and b are the inputs' vectors at i. Uses the caller's rows, width and work. */
#define KC_ELEMENTWISE(first_input, second_input, expression)                                                  \
    KC_FOR_BLOCK_ROWS(row, block, work, rows, width, 1)                                                        \
        for (size_t at = row * width + block.first, end = row * width + block.end; at < end; at += KC_LANES) { \
            vf a = f_load_some(first_input + at, end - at);                                                    \
            vf b __attribute__((unused)) = f_load_some(second_input + at, end - at);                           \
            f_store_some(y + at, expression, end - at);                                                        \
        }

#endif
