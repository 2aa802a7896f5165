/* The cores that a process may use, and where its threads go among them. The engine links this too. */
#ifndef KC_TOPOLOGY_H
#define KC_TOPOLOGY_H

#include "system.h"

enum { KC_MAX_THREADS = 1024, KC_FULL_SPEED = 1024, KC_NO_NODE = -1 };

/* A physical core. It and its last-level cache are named by their first logical CPU. */
typedef struct {
    kc_cpu_mask cpus; /* those that are allowed */
    size_t cpu_count;
    int socket, node, cache, id;
    size_t speed; /* the fastest has KC_FULL_SPEED */
    size_t node_bytes;
} kc_core;

typedef struct {
    size_t quota;   /* in whole CPUs; 0 for none */
    bool has_nodes; /* the machine has several, even if these cores lie on one */
    size_t core_count;
    kc_core cores[]; /* at least one, with neighbours side by side */
} kc_topology;

/* From Linux's files below `root`, which is "" for this machine. Gives NULL if memory is short. Release it with free. */
kc_topology *kc_read_topology(const char *root, const kc_cpu_mask *allowed);
/* The same for the calling thread. */
kc_topology *kc_own_topology(void);
/* Parses a list such as 0-3,8. */
kc_cpu_mask kc_cpus_in(const char *list);

/* The parts of a machine, from the smallest to the whole. */
typedef enum { KC_CORE, KC_CACHE, KC_NODE, KC_MACHINE } kc_domain;

/* Where a thread runs. */
typedef struct {
    kc_cpu_mask cpus;
    bool is_pinned;
    int node; /* or KC_NO_NODE, if it may run on several */
    int cache;
    size_t speed, node_bytes;
} kc_seat;

/* One for each core that helps, within the quota, of which the process gets one part in `sharers`. */
size_t kc_default_threads(const kc_topology *topology, size_t sharers);
/* Fills a seat for each thread, unless `seats` is NULL. Gives the kind of domain that each is pinned to. */
kc_domain kc_seat_threads(const kc_topology *topology, size_t threads, kc_seat *seats);
/* The CPUs for one of `count` processes that may all use these cores. Gives false if the cores are too few. */
bool kc_share_of_cores(const kc_topology *topology, size_t index, size_t count, kc_cpu_mask *share);

typedef struct {
    size_t sockets, nodes, caches, cores, slow_cores, cpus, quota;
} kc_census;

kc_census kc_take_census(const kc_topology *topology);

#endif
