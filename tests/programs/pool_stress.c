/* Runs seeded steps on the pool, and checks that each tile runs once, and after all tiles of the epochs before it.
 * Usage: pool_stress THREADS STEPS */
#include <assert.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "internal.h"

enum { SPLITS = 24, LONG_LOOP = 140000, ANY_THREAD = -1 };

typedef struct {
    size_t counts[SPLITS];
    bool ends_epoch[SPLITS];
    uint8_t *runs[SPLITS]; /* not atomic, so that the thread sanitizer sees a barrier that orders too little */
    uint64_t seed;
    int lone_thread; /* the others stand still until it has done the step */
    bool blocks;     /* one tile takes so long that the other threads park */
    _Atomic bool is_done;
} trial;

static uint64_t random_from(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 33;
}

static void run(kc_work *work, const kc_frame *frame) {
    trial *step = frame->outputs[0];
    uint64_t random = step->seed + kc_thread_index(work);
    while (step->lone_thread != ANY_THREAD && step->lone_thread != (int)kc_thread_index(work) && !step->is_done)
        usleep(1000);
    for (size_t split = 0, finished = 0; split < SPLITS; split++) {
        KC_FOR_TILES(tile, work, step->counts[split]) {
            assert(tile < step->counts[split]);
            size_t earlier = finished ? random_from(&random) % finished : 0;
            if (finished && step->counts[earlier])
                assert(step->runs[earlier][random_from(&random) % step->counts[earlier]] == 1);
            if (step->counts[split] < LONG_LOOP && random_from(&random) % 64 == 0) sched_yield();
            if (step->blocks && split == 0 && tile == 0) usleep(300000);
            step->runs[split][tile]++;
        }
        if (random_from(&random) % 64 == 0) sched_yield();
        if (!step->ends_epoch[split]) continue;
        if (split % 2) kc_barrier(work);
        else kc_finish_tiles(work);
        finished = split + 1;
    }
    step->is_done = true;
}

int main(int count, char **words) {
    assert(count == 3);
    size_t threads = (size_t)atoi(words[1]);
    size_t steps = (size_t)atoi(words[2]);
    kc_pool *pool;
    uint64_t random = threads;
    static kc_seat seats[KC_MAX_THREADS]; /* on uneven nodes, with uneven speeds */
    for (size_t thread = 0; thread < threads; thread++)
        seats[thread] = (kc_seat){.node = (int)(thread / 21), .speed = 1 + random_from(&random) % KC_FULL_SPEED};
    assert(kc_pool_open(threads, seats, 0, 0, &pool) == KC_OK);
    size_t tiles = 0;
    for (size_t number = 0; number < steps; number++) {
        trial step = {.seed = random_from(&random), .lone_thread = ANY_THREAD, .blocks = number == 1};
        if (number % 8 == 7) step.lone_thread = (int)(random_from(&random) % threads);
        for (size_t split = 0; split < SPLITS; split++) {
            size_t limits[] = {3, threads + 1, 5 * threads};
            size_t limit = limits[random_from(&random) % 3];
            step.counts[split] = random_from(&random) % limit + (split == 0);
            if (number == 2 && split == 5) step.counts[split] = LONG_LOOP;
            step.ends_epoch[split] = random_from(&random) % 2;
            step.runs[split] = calloc(step.counts[split] + 1, 1);
        }
        kc_pool_run(pool, &(kc_plan){.run = run}, &(kc_frame){.outputs = (void *[]){&step}}, (kc_hooks){0});
        for (size_t split = 0; split < SPLITS; split++) {
            for (size_t tile = 0; tile < step.counts[split]; tile++, tiles++) assert(step.runs[split][tile] == 1);
            free(step.runs[split]);
        }
    }
    kc_pool_close(pool);
    printf("%zu\n", tiles);
}
