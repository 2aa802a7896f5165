/* The thread pool.
 *
 * A barrier waits for tiles, not for threads: a thread that the system has set aside holds nobody up unless it
 * holds a tile. schedule.h hands the tiles out. */
#include <stdatomic.h>
#include <string.h>

#include "epilogue.h"
#include "internal.h"
#include "reading.h"
#include "schedule.h"

enum { SPINS = 64, YIELDS = 4096, ATTEMPTS_A_CHECK = 128, CACHE_LINE = 64, LINES_A_POLL = 8 };

/* If the system keeps moving the calling thread off its seat, it has a reason, and each move back waits its turn. */
static const double SECONDS_BETWEEN_MOVES = 0.1;

/* A group's gate holds a step's number, whether its threads may still join it, and how many are inside. */
#define GATE_STEP ((uint64_t)1 << 32)
#define GATE_OPEN ((uint64_t)1 << 31)
#define GATE_QUIT ((uint64_t)1 << 30)
#define GATE_INSIDE (GATE_QUIT - 1)

/* The part of a matrix that a thread may fetch while it waits. */
typedef struct {
    const uint8_t *matrix;
    size_t next, end;
    bool is_wanted; /* at the next barrier */
} read_ahead;

struct kc_work {
    _Alignas(KC_LINE_PAIR) kc_pool *pool;
    kc_taker taker;
    size_t epoch;
    void *scratch;
    kc_relay relay;
    read_ahead ahead;
    kc_thread thread;
    kc_seat seat;

    double *seconds, since;
    size_t activity;
};

struct kc_pool {
    kc_schedule schedule;
    kc_shared gates[KC_MAX_GROUPS];
    _Alignas(KC_LINE_PAIR) _Atomic size_t sleepers;
    kc_monitor parking;

    _Alignas(KC_LINE_PAIR) const kc_plan *plan;
    const kc_frame *frame;
    kc_hooks hooks;
    size_t threads, started, providers;
    size_t bytes;
    kc_reading reading;

    double moved_at;

    size_t stated_threads; /* what kernels are told */
    kc_tracer *tracer;
    void *tracer_context;
    double traced_at;

    kc_work workers[];
};

typedef bool condition(uint64_t value, uint64_t argument);

static bool reached(uint64_t done, uint64_t due) { return done >= due; }
static bool nobody_inside(uint64_t gate, uint64_t mask) { return !(gate & mask); }
static bool admits(uint64_t gate, uint64_t last_step) {
    return (gate & GATE_QUIT) || ((gate & GATE_OPEN) && gate / GATE_STEP != last_step);
}

/* Spins, then lets other threads have the core, then parks. It mostly polls `copy`, which may lag behind `line`. */
static uint64_t await(kc_pool *pool, kc_shared *line, kc_shared *copy, condition *holds, uint64_t argument) {
    uint64_t value;
    for (int attempt = 1; attempt < SPINS + YIELDS; attempt++) {
        kc_shared *polled = attempt % ATTEMPTS_A_CHECK ? copy : line;
        if (holds(value = atomic_load(&polled->value), argument)) return value;
        if (attempt < SPINS) kc_relax();
        else kc_yield();
    }
    kc_lock(&pool->parking);
    atomic_fetch_add(&pool->sleepers, 1);
    while (!holds(value = atomic_load(&line->value), argument)) kc_await_notice(&pool->parking);
    atomic_fetch_sub(&pool->sleepers, 1);
    kc_unlock(&pool->parking);
    return value;
}

static void wake(kc_pool *pool) {
    if (!atomic_load(&pool->sleepers)) return;
    kc_lock(&pool->parking);
    kc_notify_all(&pool->parking);
    kc_unlock(&pool->parking);
}

kc_status kc_pool_trace(kc_pool *pool, size_t threads, kc_tracer *tracer, void *context) {
    if (pool->threads > 1 || !threads || threads > KC_MAX_THREADS) return KC_BAD_ARGUMENT;
    pool->stated_threads = tracer ? threads : 1;
    pool->tracer = tracer;
    pool->tracer_context = context;
    return KC_OK;
}

void kc_pool_note(kc_pool *pool, kc_event event, size_t index) {
    if (!pool->tracer) return;
    pool->tracer(pool->tracer_context, event, index, kc_seconds() - pool->traced_at);
    pool->traced_at = kc_seconds();
}

bool kc_take(kc_work *work, size_t count, size_t *tile) {
    if (work->relay.ready) return false; /* a kernel that breaks its partition then fails its tests, and hangs nothing */
    kc_outcome outcome;
    do outcome = kc_look_for_tile(&work->taker, count, tile);
    while (outcome == KC_LOOK_AGAIN);
    kc_pool_note(work->pool, outcome == KC_TOOK_TILE ? KC_TILE_STARTS : KC_LOOP_ENDS, 0);
    return outcome == KC_TOOK_TILE;
}

size_t kc_threads(const kc_work *work) { return work->pool->stated_threads; }
size_t kc_thread_index(const kc_work *work) { return work->taker.thread; }
kc_pool *kc_pool_of(const kc_work *work) { return work->pool; }
const kc_frame *kc_frame_of(const kc_work *work) { return work->pool->frame; }
kc_reading kc_reading_of(const kc_work *work) { return work->pool->reading; }

kc_work *kc_call(kc_work *work, size_t provider) {
    if (provider < work->pool->providers && !work->relay.ready) kc_pool_note(work->pool, KC_CALL_STARTS, 0);
    if (work->pool->hooks.seconds) {
        double time = kc_seconds();
        work->seconds[work->activity] += time - work->since;
        work->since = time;
        work->activity = provider;
    }
    return work;
}

kc_work *kc_wait(kc_work *work) { return kc_call(work, work->pool->providers); }

void kc_read_ahead(kc_work *work, const void *matrix, size_t bytes) {
    if (work->ahead.matrix != matrix) {
        const uint64_t *share = &work->pool->schedule.share_before[work->taker.thread];
        size_t lines = bytes / CACHE_LINE;
        size_t first = (size_t)(lines * share[0] >> 32) * CACHE_LINE, end = (size_t)(lines * share[1] >> 32) * CACHE_LINE;
        work->ahead = (read_ahead){.matrix = matrix, .next = first, .end = kc_min(end, first + KC_MOST_READ_AHEAD)};
    }
    work->ahead.is_wanted = work->pool->reading != KC_READ_STREAMS; /* those start elsewhere */
}

/* Keeps the memory busy while a few threads finish. */
static void read_while_waiting(kc_work *work) {
    read_ahead *ahead = &work->ahead;
    kc_taker *taker = &work->taker;
    while (ahead->is_wanted && ahead->next < ahead->end && kc_shared_load(taker, kc_watched_line(taker)) < taker->tiles_due)
        for (int line = 0; line < LINES_A_POLL && ahead->next < ahead->end; line++, ahead->next += CACHE_LINE)
            __builtin_prefetch(ahead->matrix + ahead->next, 0, 2);
}

void kc_finish_tiles(kc_work *work) {
    kc_pool *pool = work->pool;
    kc_taker *taker = &work->taker;
    if (kc_report_tiles(taker)) {
        wake(pool);
    } else {
        read_while_waiting(work);
        await(pool, &pool->schedule.finished, kc_watched_line(taker), reached, taker->tiles_due);
    }
    work->ahead.is_wanted = false;
    kc_pool_note(pool, KC_BARRIER_PASSED, 0);
}

void kc_barrier(kc_work *work) {
    kc_pool *pool = work->pool;
    kc_finish_tiles(kc_wait(work));
    if (pool->hooks.at_barrier) {
        KC_FOR_TILES(only, work, 1) pool->hooks.at_barrier(pool->hooks.context, work->epoch);
        kc_finish_tiles(work);
    }
    work->epoch++;
}

void *kc_thread_scratch(kc_work *work) { return work->scratch; }
kc_relay *kc_relay_of(kc_work *work) { return &work->relay; }
const kc_plan *kc_plan_of(const kc_work *work) { return work->pool->plan; }

static void run_step(kc_work *work) {
    kc_pool *pool = work->pool;
    kc_taker_reset(&work->taker);
    work->epoch = 0;
    work->ahead.matrix = NULL;
    work->activity = pool->providers;
    if (pool->hooks.seconds) work->since = kc_seconds();
    pool->plan->run(work, pool->frame);
    kc_barrier(work);
    kc_call(work, pool->providers);
}

static void serve(void *argument) {
    kc_work *work = argument;
    kc_pool *pool = work->pool;
    if (work->seat.is_pinned) kc_keep_to(&work->seat.cpus);
    kc_shared *gate = &pool->gates[work->taker.group];
    for (uint64_t last_step = 0;;) {
        uint64_t seen = await(pool, gate, gate, admits, last_step);
        if (seen & GATE_QUIT) return;
        if (!atomic_compare_exchange_strong(&gate->value, &seen, seen + 1)) continue;
        last_step = seen / GATE_STEP;
        run_step(work);
        if ((atomic_fetch_sub(&gate->value, 1) & (GATE_OPEN | GATE_INSIDE)) == 1) wake(pool);
    }
}

#define FOR_GATES(gate, pool) \
    for (kc_shared *gate = (pool)->gates; gate < (pool)->gates + (pool)->schedule.group_count; gate++)

/* The calling thread is not the pool's to pin. It tends to stay where it is put, as the other cores are taken. */
static void seat_caller(kc_pool *pool) {
    const kc_seat *seat = &pool->workers[0].seat;
    if (!seat->is_pinned || kc_seconds() - pool->moved_at < SECONDS_BETWEEN_MOVES) return;
    kc_move_to(&seat->cpus);
    pool->moved_at = kc_seconds();
}

void kc_pool_run(kc_pool *pool, const kc_plan *plan, const kc_frame *frame, kc_hooks hooks) {
    double *seconds = hooks.seconds;
    pool->plan = plan;
    pool->frame = frame;
    pool->hooks = hooks;
    seat_caller(pool);
    kc_schedule_reset(&pool->schedule);

    FOR_GATES(gate, pool) atomic_fetch_add(&gate->value, GATE_STEP | GATE_OPEN);
    wake(pool);
    run_step(&pool->workers[0]);
    FOR_GATES(gate, pool) atomic_fetch_and(&gate->value, ~GATE_OPEN);
    FOR_GATES(gate, pool) await(pool, gate, gate, nobody_inside, GATE_INSIDE);

    for (size_t i = 0; seconds && i < pool->threads; i++)
        for (size_t activity = 0; activity <= pool->providers; activity++) {
            seconds[activity] += pool->workers[i].seconds[activity] / (double)pool->threads;
            pool->workers[i].seconds[activity] = 0;
        }
}

kc_status kc_pool_open(size_t threads, const kc_seat *seats, size_t scratch_bytes, size_t providers, kc_pool **out) {
    size_t shared_bytes = sizeof(kc_pool) + threads * sizeof(kc_work);
    size_t profile_bytes = kc_round_up((providers + 1) * sizeof(double), KC_LINE_PAIR);
    size_t own_bytes = profile_bytes + kc_round_up(scratch_bytes, KC_LINE_PAIR);
    kc_pool *pool = kc_reserve(shared_bytes + threads * own_bytes);
    if (!pool) return KC_OUT_OF_MEMORY;
    memset(pool, 0, shared_bytes);
    pool->bytes = shared_bytes + threads * own_bytes;
    pool->threads = pool->stated_threads = threads;
    pool->providers = providers;
    kc_schedule_init(&pool->schedule, threads, seats);
    pool->reading = reading_of_this_cpu();
    /* Distant runs would lie on other nodes. */
    if (pool->reading == KC_READ_STREAMS && seats[0].node != seats[threads - 1].node) pool->reading = KC_READ_IN_ORDER;
    kc_open_monitor(&pool->parking);
    for (; pool->started < threads; pool->started++) {
        kc_work *work = &pool->workers[pool->started];
        uint8_t *own = (uint8_t *)pool + shared_bytes + pool->started * own_bytes;
        work->pool = pool;
        work->seat = seats[pool->started];
        kc_taker_init(&work->taker, &pool->schedule, pool->started);
        work->seconds = memset(own, 0, profile_bytes);
        work->scratch = own + profile_bytes;
        work->thread = (kc_thread){.run = serve, .argument = work};
        if (pool->started && !kc_start_thread(&work->thread)) {
            kc_pool_close(pool);
            return KC_NO_THREADS;
        }
    }
    *out = pool;
    return KC_OK;
}

void kc_pool_close(kc_pool *pool) {
    if (!pool) return;
    FOR_GATES(gate, pool) atomic_fetch_or(&gate->value, GATE_QUIT);
    wake(pool);
    for (size_t i = 1; i < pool->started; i++) kc_join_thread(&pool->workers[i].thread);
    kc_close_monitor(&pool->parking);
    kc_release(pool, pool->bytes);
}
