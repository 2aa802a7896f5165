/* Prints as JSON what the runtime makes of a machine whose files lie below ROOT.
 * Usage: seats ROOT ALLOWED_CPUS THREADS RANKS, where 0 threads are the default. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "schedule.h"

static const char *comma(size_t index) { return index ? ", " : ""; }

static void print_cpus(const kc_cpu_mask *mask) {
    printf("[");
    for (size_t cpu = 0, printed = 0; cpu < KC_MAX_CPUS; cpu++)
        if (kc_has_cpu(mask, cpu)) printf("%s%zu", comma(printed++), cpu);
    printf("]");
}

static void print_seats(const kc_seat *seats, size_t threads) {
    static kc_schedule schedule;
    kc_schedule_init(&schedule, threads, seats);
    printf("\"seats\": [");
    for (size_t thread = 0; thread < threads; thread++) {
        kc_taker taker;
        kc_taker_init(&taker, &schedule, thread);
        size_t tiles = kc_first_tile(&schedule, thread + 1, 10000) - kc_first_tile(&schedule, thread, 10000);
        printf("%s{\"node\": %d, \"group\": %zu, \"tiles\": %zu, \"cpus\": ", comma(thread), seats[thread].node,
               taker.group, tiles);
        print_cpus(seats[thread].is_pinned ? &seats[thread].cpus : &(kc_cpu_mask){{0}});
        printf(", \"steals_from\": [");
        for (size_t at = 0; at < schedule.group_count; at++) printf("%s%d", comma(at), schedule.nearest[taker.group][at]);
        printf("]}");
    }
    printf("]");
}

static void print_shares(const kc_topology *topology, size_t ranks) {
    printf("\"shares\": [");
    for (size_t rank = 0; rank < ranks; rank++) {
        kc_cpu_mask share;
        printf("%s", comma(rank));
        if (kc_share_of_cores(topology, rank, ranks, &share)) print_cpus(&share);
        else printf("null");
    }
    printf("]");
}

int main(int count, char **words) {
    assert(count == 5);
    kc_cpu_mask allowed = kc_cpus_in(words[2]);
    kc_topology *topology = kc_read_topology(words[1], &allowed);
    size_t ranks = (size_t)atoi(words[4]);
    size_t threads = atoi(words[3]) ? (size_t)atoi(words[3]) : kc_default_threads(topology, ranks);
    static kc_seat seats[KC_MAX_THREADS];
    kc_seat_threads(topology, threads, seats);
    kc_census census = kc_take_census(topology);
    printf("{\"census\": [%zu, %zu, %zu, %zu, %zu, %zu], ", census.sockets, census.nodes, census.caches, census.cores,
           census.slow_cores, census.cpus);
    print_seats(seats, threads);
    printf(", ");
    print_shares(topology, ranks);
    printf("}\n");
    free(topology);
}
