/* Cuts a [rows][width] array into tiles of about KC_TILE_FLOATS, so that one long row is shared out too. */
#ifndef KC_ELEMENTWISE_TILES_H
#define KC_ELEMENTWISE_TILES_H

#include "layout/activations.h"

enum { KC_TILE_FLOATS = 2048, KC_TILE_CHUNKS = KC_TILE_FLOATS / KC_CHUNK };

/* Runs the statement that follows for each chunk of each row. */
#define KC_FOR_ROW_CHUNKS(row, chunk, work, rows, width)                                                       \
    for (size_t chunks_ = kc_ceil_div(width, KC_CHUNK), pieces_ = kc_ceil_div(chunks_, KC_TILE_CHUNKS), tile_; \
         kc_take(work, (rows) * pieces_, &tile_);)                                                             \
        for (size_t row = tile_ / pieces_, chunk = tile_ % pieces_ * KC_TILE_CHUNKS,                           \
                    end_ = kc_min(chunks_, chunk + KC_TILE_CHUNKS); chunk < end_; chunk++)

/* How many whole rows make a tile. */
KC_INLINE size_t kc_rows_per_tile(size_t width) { return kc_ceil_div(KC_TILE_FLOATS, width); }

/* Runs the statement that follows for each row. */
#define KC_FOR_ROWS(row, work, rows, width)                                                                    \
    KC_FOR_TILES(tile_, work, kc_ceil_div(rows, kc_rows_per_tile(width)))                                      \
        for (size_t row = tile_ * kc_rows_per_tile(width), end_ = kc_min(rows, row + kc_rows_per_tile(width)); \
             row < end_; row++)

/* Sets y[i] to `expression`, in which a and b are the inputs' vectors at i. Uses the caller's rows, width and work. */
#define KC_ELEMENTWISE(first, second, expression)                                                              \
    KC_FOR_TILES(tile, work, kc_ceil_div(rows * width, KC_TILE_FLOATS))                                        \
        for (size_t at = tile * KC_TILE_FLOATS, end = kc_min(rows * width, at + KC_TILE_FLOATS); at < end;     \
             at += KC_LANES) {                                                                                 \
            vf a = f_load_some(first + at, end - at);                                                          \
            vf b __attribute__((unused)) = f_load_some(second + at, end - at);                                 \
            f_store_some(y + at, expression, end - at);                                                        \
        }

#endif
