/* Measures the ceilings that benchmarks are compared with. */
#include "internal.h"
#include "vector/stream.h"
#include "vector/vector.h"

enum { TRIES = 5, CHAINS = 12, TILES = 256, ROUNDS = 20000, READ_TILE = 4 << 20 };

/* Keeps a result, and so the work behind it, from being optimised away. */
static void keep(vi value) {
    volatile int32_t kept = i_largest(value);
    (void)kept;
}

/* `streams` is 0 to read one with the kernels' prefetching. */
KC_INLINE void read_weights(kc_work *work, const kc_frame *frame, size_t streams) {
    size_t bytes = frame->dims[0], parts = streams ? streams : 1;
    KC_FOR_TILES(tile, work, kc_ceil_div(bytes, READ_TILE)) {
        const uint8_t *first = frame->weights + tile * READ_TILE;
        size_t length = kc_min(READ_TILE, bytes - tile * READ_TILE) / parts / KC_CACHE_LINE * KC_CACHE_LINE;
        kc_stream stream = kc_stream_for(work);
        kc_stream_seek(&stream, first);
        vi seen = i_splat(0);
        for (size_t at = 0; at < length; at += KC_CACHE_LINE) {
            if (!streams) kc_stream_advance(&stream, first + at);
            KC_UNROLL for (size_t part = 0; part < parts; part++) seen = i_or(seen, i_load(first + part * length + at));
        }
        keep(seen);
    }
}

static void read_prefetched(kc_work *work, const kc_frame *frame) { read_weights(work, frame, 0); }
static void read_one_stream(kc_work *work, const kc_frame *frame) { read_weights(work, frame, 1); }
static void read_two_streams(kc_work *work, const kc_frame *frame) { read_weights(work, frame, 2); }
static void read_four_streams(kc_work *work, const kc_frame *frame) { read_weights(work, frame, 4); }
static void read_eight_streams(kc_work *work, const kc_frame *frame) { read_weights(work, frame, 8); }

KC_INLINE void multiply(kc_work *work, const kc_frame *frame, bool floats) {
    KC_FOR_TILES(tile, work, TILES) {
        vf reals[CHAINS], unknown = f_splat((float)frame->dims[0]);
        vi sums[CHAINS];
        KC_UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = i_splat(i), reals[i] = f_splat((float)i);
        for (int round = 0; round < ROUNDS; round++)
            KC_UNROLL for (int i = 0; i < CHAINS; i++)
                if (floats) reals[i] = f_fma(unknown, unknown, reals[i]);
                else sums[i] = i_dot(sums[i], sums[(i + 1) % CHAINS], f_bits(unknown));
        KC_UNROLL for (int i = 0; i < CHAINS; i++) keep(floats ? f_bits(reals[i]) : sums[i]);
    }
}

static void multiply_bytes(kc_work *work, const kc_frame *frame) { multiply(work, frame, false); }
static void multiply_floats(kc_work *work, const kc_frame *frame) { multiply(work, frame, true); }

/* More than any cache holds, and less than memory does. */
static size_t bytes_to_read(const kc_session *session) { return kc_min(session->weights->file.size, (size_t)2 << 30); }

static double best_rate(kc_session *session, void (*run)(kc_work *, const kc_frame *), double amount, double best) {
    kc_frame frame = {.weights = session->weights->file.bytes, .dims = &(size_t){bytes_to_read(session)}};
    for (int i = 0; i < TRIES; i++) {
        double start = kc_seconds();
        kc_pool_run(session->pool, &(kc_plan){.run = run}, &frame, (kc_hooks){0});
        double rate = amount / (kc_seconds() - start);
        best = rate > best ? rate : best;
    }
    return best;
}

void kc_measure_limits(kc_session *session, kc_limits *limits) {
    double bytes = (double)bytes_to_read(session), lanes = (double)TILES * ROUNDS * CHAINS * KC_LANES;
    void (*const readers[])(kc_work *, const kc_frame *) = {read_one_stream, read_two_streams, read_four_streams,
                                                            read_eight_streams, read_prefetched};
    limits->bytes_read = 0;
    for (size_t i = 0; i < sizeof readers / sizeof *readers; i++)
        limits->bytes_read = best_rate(session, readers[i], bytes, limits->bytes_read);
    limits->int8_multiply_adds = best_rate(session, multiply_bytes, 4 * lanes, 0);
    limits->fp32_multiply_adds = best_rate(session, multiply_floats, lanes, 0);
}
