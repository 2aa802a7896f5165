/* How many threads a topology gets, and where they run.
 *
 * Threads are pinned to the smallest kind of domain over which they spread evenly. So any number of sessions and
 * processes load all domains alike, and none piles up on the first cores while others are idle. */
#include "topology.h"

enum {
    TYPICAL_TILES = 64, /* between two barriers */
    NEARLY_EVEN = 4,    /* with so many threads to a domain, one more matters little */
    ANY_SPEED = 1,
    SLOW = KC_FULL_SPEED * 4 / 5 /* favoured cores of one kind differ by less */
};

#define FOR_CORES_FROM(least_speed, core, topology)                                                             \
    for (const kc_core *core = (topology)->cores; core < (topology)->cores + (topology)->core_count; core++) \
        if (core->speed >= (least_speed))

static size_t cores_from(const kc_topology *topology, size_t least_speed) {
    size_t count = 0;
    FOR_CORES_FROM(least_speed, core, topology) count++;
    return count;
}

/* A slower core adds its speed, but the others wait for about half of its last tile at each barrier. */
static size_t least_helpful_speed(const kc_topology *topology) {
    size_t best = KC_FULL_SPEED;
    double shortest = 0;
    FOR_CORES_FROM(ANY_SPEED, slowest, topology) {
        size_t least_speed = kc_min(slowest->speed, SLOW);
        size_t total = 0;
        FOR_CORES_FROM(least_speed, core, topology) total += core->speed;
        double time = (double)TYPICAL_TILES / (double)total + 0.5 / (double)least_speed;
        if (shortest && time >= shortest) continue;
        shortest = time;
        best = least_speed;
    }
    return best;
}

size_t kc_default_threads(const kc_topology *topology, size_t sharers) {
    size_t cores = kc_min(cores_from(topology, least_helpful_speed(topology)), KC_MAX_THREADS);
    return topology->quota ? kc_min(cores, kc_max(1, topology->quota / sharers)) : cores;
}

static bool are_together(kc_domain domain, const kc_core *a, const kc_core *b) {
    switch (domain) {
    case KC_CORE: return a == b;
    case KC_CACHE: return a->node == b->node && a->cache == b->cache;
    case KC_NODE: return a->node == b->node;
    default: return true;
    }
}

static size_t count_domains(const kc_topology *topology, size_t least_speed, kc_domain domain) {
    size_t count = 0;
    const kc_core *last = NULL;
    FOR_CORES_FROM(least_speed, core, topology) {
        count += !last || !are_together(domain, last, core);
        last = core;
    }
    return count;
}

static kc_domain evenly_filled(const kc_topology *topology, size_t least_speed, size_t threads) {
    /* Among cores that are all alike, pinning only keeps the system from making room for other processes. */
    kc_census census = kc_take_census(topology);
    if (census.caches == 1 && census.cpus == census.cores && !census.slow_cores) return KC_MACHINE;

    size_t cpus = 0;
    FOR_CORES_FROM(least_speed, core, topology) cpus += core->cpu_count;
    kc_domain domain = threads <= cpus ? KC_CORE : KC_CACHE;
    for (; domain < KC_MACHINE; domain++) {
        size_t count = count_domains(topology, least_speed, domain);
        if (count > 1 && (threads % count == 0 || threads >= NEARLY_EVEN * count)) break;
    }
    return domain;
}

static kc_seat seat_near(const kc_topology *topology, size_t least_speed, kc_domain domain, const kc_core *home) {
    kc_seat seat = {
        .is_pinned = domain != KC_MACHINE,
        .node = home->node,
        .cache = domain <= KC_CACHE ? home->cache : 0,
        .speed = domain == KC_CORE && home->speed < SLOW ? home->speed : KC_FULL_SPEED,
        .node_bytes = home->node_bytes,
    };
    FOR_CORES_FROM(least_speed, core, topology) {
        if (!are_together(domain, home, core)) continue;
        kc_add_cpus(&seat.cpus, &core->cpus);
        if (core->node != home->node) seat.node = KC_NO_NODE;
    }
    return seat;
}

kc_domain kc_seat_threads(const kc_topology *topology, size_t threads, kc_seat *seats) {
    size_t least_speed = least_helpful_speed(topology);
    if (threads > cores_from(topology, least_speed)) least_speed = ANY_SPEED;
    kc_domain domain = evenly_filled(topology, least_speed, threads);
    size_t cores = cores_from(topology, least_speed);
    size_t thread = 0, passed = 0;
    FOR_CORES_FROM(least_speed, core, topology) {
        passed++;
        for (; seats && thread * cores < passed * threads; thread++)
            seats[thread] = seat_near(topology, least_speed, domain, core);
    }
    return domain;
}

/* The index of a node's first core, with nodes counted in their order here. */
static size_t first_core_of(const kc_topology *topology, size_t node) {
    size_t core = 0;
    while (node && ++core < topology->core_count) node -= topology->cores[core].node != topology->cores[core - 1].node;
    return core;
}

bool kc_share_of_cores(const kc_topology *topology, size_t index, size_t count, kc_cpu_mask *share) {
    size_t nodes = count_domains(topology, ANY_SPEED, KC_NODE);
    /* The processes form teams with whole nodes, where the numbers allow it, and each team divides its cores. */
    size_t teams = nodes % count == 0 ? count : count % nodes == 0 ? nodes : 1;
    size_t members = count / teams;
    size_t team = index / members;
    size_t first = first_core_of(topology, team * nodes / teams);
    size_t cores = first_core_of(topology, (team + 1) * nodes / teams) - first;
    size_t member = index % members;
    *share = (kc_cpu_mask){{0}};
    for (size_t core = cores * member / members; core < cores * (member + 1) / members; core++)
        kc_add_cpus(share, &topology->cores[first + core].cpus);
    return cores >= members;
}

kc_census kc_take_census(const kc_topology *topology) {
    kc_census census = {
        .nodes = count_domains(topology, ANY_SPEED, KC_NODE),
        .caches = count_domains(topology, ANY_SPEED, KC_CACHE),
        .cores = topology->core_count,
        .slow_cores = topology->core_count - cores_from(topology, SLOW),
        .quota = topology->quota,
    };
    FOR_CORES_FROM(ANY_SPEED, core, topology) {
        census.sockets += core == topology->cores || core->socket != core[-1].socket;
        census.cpus += core->cpu_count;
    }
    return census;
}
