/* Passes values among ranks. What is exchanged lies unit after unit, so that a rank's part is one run of bytes. */
#include <string.h>

#include "layout/activations.h"
#include "link.h"

enum { PACK, EXCHANGE, UNPACK };
enum { TILE_BYTES = 64 * 1024 };

/* Whoever exchanges a value that fits in one tile also copies it, which spares all threads two waits. */
static bool is_small(size_t bytes) { return bytes <= TILE_BYTES; }

/* A line is one run of one row. */
typedef struct {
    size_t lines, length; /* `length` floats of each line make a unit */
    size_t units, first, own;
} gathering;

static void pack(float *packed, const float *x, gathering shape, size_t from, size_t to) {
    for (size_t line = from; line < to; line++)
        for (size_t unit = 0; unit < shape.own; unit++)
            memcpy(packed + ((shape.first + unit) * shape.lines + line) * shape.length,
                   x + (line * shape.own + unit) * shape.length, shape.length * sizeof *x);
}

static void unpack(float *y, const float *packed, gathering shape, size_t from, size_t to) {
    for (size_t line = from; line < to; line++)
        for (size_t unit = 0; unit < shape.units; unit++)
            memcpy(y + (line * shape.units + unit) * shape.length, packed + (unit * shape.lines + line) * shape.length,
                   shape.length * sizeof *y);
}

void kc_all_gather(float *y, const float *x, size_t rows, size_t width, size_t channel, size_t runs, size_t units,
                   size_t first, size_t own, void *packed, int stage, kc_work *work) {
    gathering shape = {rows * runs, width / runs / own, units, first, own};
    size_t line_bytes = units * shape.length * sizeof *y, bytes = shape.lines * line_bytes;
    bool is_alone = is_small(bytes) || shape.lines == 1;
    if (stage == EXCHANGE) {
        KC_FOR_TILES(only, work, 1) {
            float *all = shape.lines == 1 ? y : packed;
            if (is_alone) pack(all, x, shape, 0, shape.lines);
            kc_exchange(work, channel, all, bytes);
            if (is_alone && all != y) unpack(y, all, shape, 0, shape.lines);
        }
        return;
    }
    size_t per_tile = kc_ceil_div(TILE_BYTES, line_bytes);
    KC_FOR_TILES(tile, work, is_alone ? 0 : kc_ceil_div(shape.lines, per_tile)) {
        size_t from = tile * per_tile, to = kc_min(shape.lines, from + per_tile);
        if (stage == PACK) pack(packed, x, shape, from, to);
        else unpack(y, packed, shape, from, to);
    }
}

/* Records lie chunk after chunk, so they are in that order already. */
void kc_all_gather_records(void *y, const void *x, size_t rows, size_t width, size_t channel, size_t runs, size_t units,
                           size_t first, size_t own, kc_activation_type type, int stage, kc_work *work) {
    size_t record_bytes = type == KC_Q8X32 ? sizeof(kc_q8x32) : sizeof(kc_q8x256);
    size_t unit_bytes = rows * (width / runs / own / KC_CHUNK) * record_bytes, own_bytes = own * unit_bytes;
    uint8_t *place = (uint8_t *)y + first * unit_bytes;
    if (stage == EXCHANGE) {
        KC_FOR_TILES(only, work, 1) {
            if (is_small(own_bytes)) memcpy(place, x, own_bytes);
            kc_exchange(work, channel, y, units * unit_bytes);
        }
        return;
    }
    KC_FOR_TILES(tile, work, is_small(own_bytes) ? 0 : kc_ceil_div(own_bytes, TILE_BYTES)) {
        size_t at = tile * TILE_BYTES;
        memcpy(place + at, (const uint8_t *)x + at, kc_min(TILE_BYTES, own_bytes - at));
    }
}

void kc_send(float *y, const float *x, size_t rows, size_t width, size_t channel, kc_work *work) {
    KC_FOR_TILES(only, work, 1) {
        if (y != x) memcpy(y, x, rows * width * sizeof *y);
        kc_exchange(work, channel, y, rows * width * sizeof *y);
    }
}

void kc_receive(float *y, const uint32_t *like, size_t rows, size_t channel, size_t count, kc_work *work) {
    (void)like;
    KC_FOR_TILES(only, work, 1) kc_exchange(work, channel, y, rows * count * sizeof *y);
}
