/* Opens a pool with a thread pinned to each allowed CPU, and one more. Checks what the system then says of each. */
#include <assert.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "internal.h"

static kc_seat seats[KC_MAX_THREADS];
static kc_cpu_mask masks[KC_MAX_THREADS];
static _Atomic size_t arrived;

/* Each thread holds a tile until all have one. */
static void run(kc_work *work, const kc_frame *frame) {
    (void)frame;
    KC_FOR_TILES(tile, work, kc_threads(work)) {
        kc_allowed_cpus(&masks[kc_thread_index(work)]);
        for (arrived++; arrived < kc_threads(work);) sched_yield();
    }
}

int main(void) {
    kc_cpu_mask before, after;
    kc_allowed_cpus(&before);
    size_t threads = 1;
    for (size_t cpu = 0; cpu < KC_MAX_CPUS && threads < KC_MAX_THREADS; cpu++)
        if (kc_has_cpu(&before, cpu)) {
            seats[threads] = (kc_seat){.is_pinned = true, .speed = KC_FULL_SPEED};
            kc_add_cpu(&seats[threads++].cpus, cpu);
        }
    seats[0] = seats[threads - 1];
    kc_pool *pool;
    assert(kc_pool_open(threads, seats, 0, 0, &pool) == KC_OK);
    kc_pool_run(pool, &(kc_plan){.run = run}, &(kc_frame){0}, (kc_hooks){0});
    kc_pool_close(pool);

    kc_allowed_cpus(&after);
    assert(!memcmp(&before, &after, sizeof after) && !memcmp(&before, &masks[0], sizeof before));
    for (size_t thread = 1; thread < threads; thread++) assert(!memcmp(&masks[thread], &seats[thread].cpus, sizeof before));
}
