/* Measures the ceilings that benchmarks are compared with. */
#include "internal.h"
#include "vector/vector.h"

enum { TRIES = 5, CHAINS = 12, TILES = 256, ROUNDS = 20000, STREAMS = 4, READ_TILE = 4 << 20 };

/* Keeps a result, and so the work behind it, from being optimised away. */
static void keep(vi value) {
    volatile int32_t kept = i_largest(value);
    (void)kept;
}

KC_INLINE void read_weights(kc_work *work, const kc_frame *frame, size_t streams) {
    size_t bytes = frame->dims[0];
    KC_FOR_TILES(tile, work, kc_ceil_div(bytes, READ_TILE)) {
        const uint8_t *first = frame->weights + tile * READ_TILE;
        size_t length = kc_min(READ_TILE, bytes - tile * READ_TILE) / streams / KC_CACHE_LINE * KC_CACHE_LINE;
        vi seen = i_splat(0);
        for (size_t at = 0; at < length; at += KC_CACHE_LINE)
            KC_UNROLL for (size_t stream = 0; stream < streams; stream++) {
                kc_prefetch(first + stream * length, at + KC_PREFETCH_BYTES);
                seen = i_or(seen, i_load(first + stream * length + at));
            }
        keep(seen);
    }
}

static void read_one_stream(kc_work *work, const kc_frame *frame) { read_weights(work, frame, 1); }
static void read_streams(kc_work *work, const kc_frame *frame) { read_weights(work, frame, STREAMS); }

KC_INLINE void multiply(kc_work *work, const kc_frame *frame, bool floats) {
    KC_FOR_TILES(tile, work, TILES) {
        vi sums[CHAINS], one = f_bits(f_splat((float)frame->dims[0]));
        KC_UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = floats ? f_bits(f_splat((float)i)) : i_splat(i);
        for (int round = 0; round < ROUNDS; round++)
            KC_UNROLL for (int i = 0; i < CHAINS; i++)
                sums[i] = floats ? f_bits(f_fma(f_from_bits(sums[i]), f_splat(0.5f), f_from_bits(one)))
                                 : i_dot(sums[i], sums[(i + 1) % CHAINS], one);
        KC_UNROLL for (int i = 0; i < CHAINS; i++) keep(sums[i]);
    }
}

static void multiply_bytes(kc_work *work, const kc_frame *frame) { multiply(work, frame, false); }
static void multiply_floats(kc_work *work, const kc_frame *frame) { multiply(work, frame, true); }

static double best_rate(kc_session *session, void (*run)(kc_work *, const kc_frame *), double amount, double best) {
    kc_frame frame = {.weights = session->weights->bytes, .dims = &session->weights->model->weight_bytes};
    for (int i = 0; i < TRIES; i++) {
        double start = kc_seconds();
        kc_pool_run(session->pool, &(kc_plan){.run = run}, &frame, NULL);
        double rate = amount / (kc_seconds() - start);
        best = rate > best ? rate : best;
    }
    return best;
}

void kc_measure_limits(kc_session *session, kc_limits *limits) {
    double bytes = (double)session->weights->model->weight_bytes, lanes = (double)TILES * ROUNDS * CHAINS * KC_LANES;
    limits->bytes_read = best_rate(session, read_streams, bytes, best_rate(session, read_one_stream, bytes, 0));
    limits->int8_multiply_adds = best_rate(session, multiply_bytes, 4 * lanes, 0);
    limits->fp32_multiply_adds = best_rate(session, multiply_floats, lanes, 0);
}
