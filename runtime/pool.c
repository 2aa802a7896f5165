/* The thread pool.
 *
 * A barrier waits for tiles, not for threads: a thread that the system has set aside holds nobody up unless it
 * holds a tile. Each thread starts on its own range of a call's tiles, which keeps its reads sequential, and then
 * takes what is left of the others'. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "internal.h"
#include "reading.h"

enum {
    LINE = 128, /* two cache lines, as some CPUs fetch them in pairs */
    MAX_THREADS = 1024,
    SPINS = 64,
    YIELDS = 4096
};

/* The gate holds a step's number, whether threads may still join it, and how many are inside. */
#define GATE_STEP ((uint64_t)1 << 32)
#define GATE_OPEN ((uint64_t)1 << 31)
#define GATE_QUIT ((uint64_t)1 << 30)
#define GATE_INSIDE (GATE_QUIT - 1)

struct kc_work {
    /* The latest split to reach this thread's range, and below it the number of tiles taken. */
    _Alignas(LINE) _Atomic uint64_t cursor;

    _Alignas(LINE) kc_pool *pool;
    size_t index;
    uint64_t split;        /* how many sets of tiles this thread has seen exhausted */
    size_t ranges_emptied; /* in the current split */
    uint64_t tiles_due, tiles_unreported;
    size_t epoch;
    void *scratch;
    pthread_t thread;

    double *seconds, since;
    size_t activity;
};

struct kc_pool {
    _Alignas(LINE) _Atomic uint64_t gate;
    _Alignas(LINE) _Atomic uint64_t tiles_done;
    _Alignas(LINE) _Atomic size_t sleepers;
    pthread_mutex_t lock;
    pthread_cond_t changed;

    _Alignas(LINE) const kc_plan *plan;
    const kc_frame *frame;
    kc_hooks hooks;
    size_t threads, started, providers;
    size_t bytes;
    kc_reading reading;
    kc_work workers[];
};

typedef bool condition(uint64_t value, uint64_t argument);

static bool reached(uint64_t done, uint64_t due) { return done >= due; }
static bool nobody_inside(uint64_t gate, uint64_t mask) { return !(gate & mask); }
static bool admits(uint64_t gate, uint64_t last_step) {
    return (gate & GATE_QUIT) || ((gate & GATE_OPEN) && gate / GATE_STEP != last_step);
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Spins, then lets other threads have the core, then parks. */
static uint64_t await(kc_pool *pool, _Atomic uint64_t *word, condition *holds, uint64_t argument) {
    uint64_t value;
    for (int attempt = 0; attempt < SPINS + YIELDS; attempt++) {
        if (holds(value = atomic_load(word), argument)) return value;
        if (attempt < SPINS) relax();
        else sched_yield();
    }
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    while (!holds(value = atomic_load(word), argument)) pthread_cond_wait(&pool->changed, &pool->lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->lock);
    return value;
}

static void wake(kc_pool *pool) {
    if (!atomic_load(&pool->sleepers)) return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
}

bool kc_take(kc_work *work, size_t count, size_t *tile) {
    kc_pool *pool = work->pool;
    size_t ranges = kc_min(pool->threads, count);
    uint64_t untouched = work->split << 32;
    for (; work->ranges_emptied < ranges; work->ranges_emptied++) {
        size_t range = (work->index + work->ranges_emptied) % ranges;
        size_t first = count * range / ranges, length = count * (range + 1) / ranges - first;
        _Atomic uint64_t *cursor = &pool->workers[range].cursor;
        uint64_t seen = atomic_load_explicit(cursor, memory_order_relaxed);
        /* A cursor from a later split is past the end too: nobody moves on while a tile is left. */
        for (uint64_t taken; (taken = seen < untouched ? 0 : seen - untouched) < length;)
            if (atomic_compare_exchange_weak(cursor, &seen, untouched + taken + 1)) {
                *tile = first + taken;
                work->tiles_unreported++;
                return true;
            }
    }
    work->split++;
    work->ranges_emptied = 0;
    work->tiles_due += count;
    return false;
}

size_t kc_threads(const kc_work *work) { return work->pool->threads; }
size_t kc_thread_index(const kc_work *work) { return work->index; }
const kc_frame *kc_frame_of(const kc_work *work) { return work->pool->frame; }
kc_reading kc_reading_of(const kc_work *work) { return work->pool->reading; }

double kc_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

kc_work *kc_call(kc_work *work, size_t provider) {
    if (work->pool->hooks.seconds) {
        double time = kc_seconds();
        work->seconds[work->activity] += time - work->since;
        work->since = time;
        work->activity = provider;
    }
    return work;
}

void kc_finish_tiles(kc_work *work) {
    kc_pool *pool = work->pool;
    uint64_t finished = work->tiles_unreported;
    work->tiles_unreported = 0;
    if (finished && atomic_fetch_add(&pool->tiles_done, finished) + finished == work->tiles_due) wake(pool);
    else await(pool, &pool->tiles_done, reached, work->tiles_due);
}

void kc_barrier(kc_work *work) {
    kc_pool *pool = work->pool;
    kc_finish_tiles(kc_call(work, pool->providers));
    if (pool->hooks.at_barrier) {
        KC_FOR_TILES(only, work, 1) pool->hooks.at_barrier(pool->hooks.context, work->epoch);
        kc_finish_tiles(work);
    }
    work->epoch++;
}

void *kc_thread_scratch(kc_work *work) { return work->scratch; }

static void run_step(kc_work *work) {
    kc_pool *pool = work->pool;
    work->split = work->tiles_due = work->epoch = 0;
    work->activity = pool->providers;
    if (pool->hooks.seconds) work->since = kc_seconds();
    pool->plan->run(work, pool->frame);
    kc_barrier(work);
    kc_call(work, pool->providers);
}

static void *serve(void *argument) {
    kc_work *work = argument;
    kc_pool *pool = work->pool;
    for (uint64_t last_step = 0;;) {
        uint64_t gate = await(pool, &pool->gate, admits, last_step);
        if (gate & GATE_QUIT) return NULL;
        if (!atomic_compare_exchange_strong(&pool->gate, &gate, gate + 1)) continue;
        last_step = gate / GATE_STEP;
        run_step(work);
        if ((atomic_fetch_sub(&pool->gate, 1) & (GATE_OPEN | GATE_INSIDE)) == 1) wake(pool);
    }
}

void kc_pool_run(kc_pool *pool, const kc_plan *plan, const kc_frame *frame, kc_hooks hooks) {
    double *seconds = hooks.seconds;
    pool->plan = plan;
    pool->frame = frame;
    pool->hooks = hooks;
    atomic_store(&pool->tiles_done, 0);
    for (size_t i = 0; i < pool->threads; i++) atomic_store(&pool->workers[i].cursor, 0);

    atomic_fetch_add(&pool->gate, GATE_STEP | GATE_OPEN);
    wake(pool);
    run_step(&pool->workers[0]);
    atomic_fetch_and(&pool->gate, ~GATE_OPEN);
    await(pool, &pool->gate, nobody_inside, GATE_INSIDE);

    for (size_t i = 0; seconds && i < pool->threads; i++)
        for (size_t activity = 0; activity <= pool->providers; activity++) {
            seconds[activity] += pool->workers[i].seconds[activity] / (double)pool->threads;
            pool->workers[i].seconds[activity] = 0;
        }
}

kc_status kc_pool_open(size_t threads, size_t scratch_bytes, size_t providers, kc_pool **out) {
    if (!threads || threads > MAX_THREADS) return KC_BAD_ARGUMENT;
    size_t shared_bytes = sizeof(kc_pool) + threads * sizeof(kc_work);
    size_t profile_bytes = kc_round_up((providers + 1) * sizeof(double), LINE);
    size_t own_bytes = profile_bytes + kc_round_up(scratch_bytes, LINE);
    kc_pool *pool = kc_reserve(shared_bytes + threads * own_bytes);
    if (!pool) return KC_OUT_OF_MEMORY;
    memset(pool, 0, shared_bytes);
    pool->bytes = shared_bytes + threads * own_bytes;
    pool->threads = threads;
    pool->providers = providers;
    pool->reading = reading_of_this_cpu();
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->changed, NULL);
    for (; pool->started < threads; pool->started++) {
        kc_work *work = &pool->workers[pool->started];
        uint8_t *own = (uint8_t *)pool + shared_bytes + pool->started * own_bytes;
        work->pool = pool;
        work->index = pool->started;
        work->seconds = memset(own, 0, profile_bytes);
        work->scratch = own + profile_bytes;
        if (work->index && pthread_create(&work->thread, NULL, serve, work)) {
            kc_pool_close(pool);
            return KC_NO_THREADS;
        }
    }
    *out = pool;
    return KC_OK;
}

void kc_pool_close(kc_pool *pool) {
    if (!pool) return;
    atomic_fetch_or(&pool->gate, GATE_QUIT);
    wake(pool);
    for (size_t i = 1; i < pool->started; i++) pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
    kc_release(pool, pool->bytes);
}
