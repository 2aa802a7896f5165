#include <string.h>

#include "elementwise/tiles.h"

void kc_select_rows(float *y, const float *x, const uint32_t *indices, size_t selected, size_t width, kc_work *work) {
    KC_FOR_BLOCK_ROWS(row, block, work, selected, width, 1)
        memcpy(y + row * width + block.first, x + indices[row] * width + block.first,
               (block.end - block.first) * sizeof *y);
}

void kc_spread_rows(float *y, const float *x, const uint32_t *indices, size_t rows, size_t selected, size_t width,
                    kc_work *work) {
    KC_FOR_ROWS(row, work, rows, width) {
        size_t after = selected;
        while (after && indices[after - 1] != row) after--;
        if (after) memcpy(y + row * width, x + (after - 1) * width, width * sizeof *y);
        else memset(y + row * width, 0, width * sizeof *y);
    }
}

void kc_columns(float *y, const float *x, size_t rows, size_t width, size_t first, size_t count, kc_work *work) {
    KC_FOR_ROWS(row, work, rows, count) memcpy(y + row * count, x + row * width + first, count * sizeof *y);
}

void kc_head_columns(float *y, const float *x, size_t rows, size_t width, size_t heads, size_t first, size_t count,
                     kc_work *work) {
    kc_columns(y, x, rows * heads, width / heads, first, count, work);
}

void kc_pad_columns(float *y, const float *x, size_t rows, size_t width, size_t heads, size_t first, size_t taken,
                    kc_work *work) {
    size_t size = width / heads, count = taken / heads;
    KC_FOR_ROWS(run, work, rows * heads, size) {
        memset(y + run * size, 0, size * sizeof *y);
        memcpy(y + run * size + first, x + run * count, count * sizeof *y);
    }
}

void kc_join_heads(float *y, const float *left, const float *right, size_t rows, size_t left_width, size_t right_width,
                   size_t heads, kc_work *work) {
    size_t left_size = left_width / heads, right_size = right_width / heads;
    KC_FOR_ROWS(row, work, rows, left_width + right_width)
        for (size_t head = row * heads; head < (row + 1) * heads; head++) {
            float *to = y + head * (left_size + right_size);
            memcpy(to, left + head * left_size, left_size * sizeof *y);
            memcpy(to + left_size, right + head * right_size, right_size * sizeof *y);
        }
}

void kc_unfold(float *y, const float *x, const uint32_t *places, size_t rows, size_t length, size_t width, size_t count,
               size_t stride, size_t before, bool by_column, kc_work *work) {
    KC_FOR_ROWS(row, work, rows, count * width)
        for (size_t tap = 0; tap < count; tap++) {
            size_t from = places[row] * stride + tap - before; /* wraps round before the first row */
            size_t step = by_column ? count : 1;
            float *to = y + row * count * width + (by_column ? tap : tap * width);
            if (from >= length) for (size_t at = 0; at < width; at++) to[at * step] = 0;
            else if (by_column) for (size_t at = 0; at < width; at++) to[at * step] = x[from * width + at];
            else memcpy(to, x + from * width, width * sizeof *y);
        }
}
