/* Counts the accesses to shared lines in one call and its barrier, with threads that move in lock step.
 * Usage: pool_traffic THREADS TILES. Prints the loads and writes, then the most threads that wrote or polled one line. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

static void note(size_t thread, const void *line, int access);
#define KC_ON_ACCESS(taker, line, access) note((taker)->thread, line, access)
#include "schedule.h"

enum { LINES = sizeof(kc_schedule) / sizeof(kc_shared), MOVES_A_TILE = 20 };

static kc_schedule schedule;
static size_t accesses;
static bool contends[LINES][KC_MAX_THREADS];

static bool *contenders_for(const void *line) {
    return contends[((const char *)line - (const char *)&schedule) / sizeof(kc_shared)];
}

static void note(size_t thread, const void *line, int access) {
    accesses += access != KC_SPIN && access != KC_PREFETCH;
    if (access == KC_STORE || access == KC_UPDATE) contenders_for(line)[thread] = true;
}

int main(int count, char **words) {
    assert(count == 3);
    size_t threads = (size_t)atoi(words[1]);
    size_t tiles = (size_t)atoi(words[2]);
    static kc_taker takers[KC_MAX_THREADS];
    static size_t busy_until[KC_MAX_THREADS];
    kc_schedule_init(&schedule, threads, NULL);
    for (size_t thread = 0; thread < threads; thread++) kc_taker_init(&takers[thread], &schedule, thread);

    for (size_t move = 0, arrived = 0; arrived < threads; move++)
        for (size_t thread = 0, tile; thread < threads; thread++) {
            if (move < busy_until[thread]) continue;
            kc_outcome outcome = kc_look_for_tile(&takers[thread], tiles, &tile);
            if (outcome == KC_TOOK_TILE) busy_until[thread] = move + MOVES_A_TILE;
            if (outcome != KC_NO_TILE_LEFT) continue;
            kc_report_tiles(&takers[thread]);
            busy_until[thread] = SIZE_MAX;
            arrived++;
        }
    for (size_t thread = 0; thread < threads; thread++) {
        kc_shared *watched = kc_watched_line(&takers[thread]);
        assert(kc_shared_load(&takers[thread], watched) == tiles);
        contenders_for(watched)[thread] = true;
    }

    size_t most = 0;
    for (size_t line = 0; line < LINES; line++) {
        size_t contenders = 0;
        for (size_t thread = 0; thread < threads; thread++) contenders += contends[line][thread];
        most = kc_max(most, contenders);
    }
    printf("[%zu, %zu]\n", accesses, most);
}
