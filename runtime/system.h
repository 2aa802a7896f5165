/* The system calls behind the placing of threads and pages. Where a system has none, they change nothing. */
#ifndef KC_SYSTEM_H
#define KC_SYSTEM_H

#include "kernel.h"

enum { KC_MAX_CPUS = 4096, KC_PAGES_A_MOVE = 2048 };

/* Some logical CPUs. */
typedef struct {
    uint64_t words[KC_MAX_CPUS / 64];
} kc_cpu_mask;

KC_INLINE bool kc_has_cpu(const kc_cpu_mask *mask, size_t cpu) {
    return cpu < KC_MAX_CPUS && mask->words[cpu / 64] >> cpu % 64 & 1;
}

KC_INLINE void kc_add_cpu(kc_cpu_mask *mask, size_t cpu) { mask->words[cpu / 64] |= (uint64_t)1 << cpu % 64; }

KC_INLINE void kc_add_cpus(kc_cpu_mask *mask, const kc_cpu_mask *more) {
    for (size_t word = 0; word < KC_MAX_CPUS / 64; word++) mask->words[word] |= more->words[word];
}

/* The calling thread's. Where threads have no affinity, there is one for each physical core, the efficiency cores last. */
void kc_allowed_cpus(kc_cpu_mask *mask);
/* How many of those are efficiency cores. It is 0 where files describe the CPUs. */
size_t kc_efficiency_cores(void);

/* Keeps the calling thread, and those that it starts, to some CPUs. */
void kc_keep_to(const kc_cpu_mask *mask);
/* Moves the calling thread to one of some CPUs, if it may run there, and leaves its affinity as it was. */
void kc_move_to(const kc_cpu_mask *mask);

/* Whether the user has said where this process's memory goes, as with numactl. */
bool kc_has_memory_policy(void);
size_t kc_page_bytes(void);
/* Moves up to KC_PAGES_A_MOVE mapped pages. One that another process maps too stays where it is. */
void kc_move_pages(const void **pages, size_t count, int node);

#endif
