/* All that the runtime asks of the operating system: time, threads, memory, files and CPUs. */
#ifndef KC_SYSTEM_H
#define KC_SYSTEM_H

#include "kerncast.h"
#include "kernel.h"

#ifdef _WIN32
/* Windows' own types are one pointer each, and its header would take many names. */
typedef void *kc_native_thread, *kc_native_lock, *kc_native_condition;
#else
#include <pthread.h>
typedef pthread_t kc_native_thread;
typedef pthread_mutex_t kc_native_lock;
typedef pthread_cond_t kc_native_condition;
#endif

/* A monotonic clock. */
double kc_seconds(void);

/* It must stay in place until it is joined. */
typedef struct {
    void (*run)(void *argument);
    void *argument;
    kc_native_thread native;
} kc_thread;

bool kc_start_thread(kc_thread *thread);
void kc_join_thread(kc_thread *thread);
void kc_yield(void);

/* A lock with a condition variable. */
typedef struct {
    kc_native_lock lock;
    kc_native_condition changed;
} kc_monitor;

void kc_open_monitor(kc_monitor *monitor);
void kc_close_monitor(kc_monitor *monitor);
void kc_lock(kc_monitor *monitor);
void kc_unlock(kc_monitor *monitor);
void kc_await_notice(kc_monitor *monitor);
void kc_notify_all(kc_monitor *monitor);

size_t kc_page_bytes(void);
uint64_t kc_physical_bytes(void);
/* Addresses that cost nothing yet; NULL on failure. A part is zeros once committed, and takes memory once touched. */
void *kc_map_addresses(size_t bytes);
/* Windows counts committed pages against a limit, touched or not. */
bool kc_commit(void *start, size_t bytes);
void kc_unmap_addresses(void *pages, size_t bytes);

/* Maps a file of exactly this size for reading. The path is UTF-8 on Windows. */
kc_status kc_map_file(const char *path, size_t bytes, const uint8_t **mapped);
void kc_unmap_file(const uint8_t *mapped, size_t bytes);

/* Hints. None of them waits. */
void kc_prefer_huge_pages(const void *pages, size_t bytes);
void kc_avoid_huge_pages(const void *pages, size_t bytes);
void kc_start_reading(const uint8_t *mapped, size_t bytes);

/* The rest places threads and pages. Where a system has no way to, it changes nothing. */

/* Reads the start of a file of sysfs or procfs. Gives the number of bytes, which is 0 if it is missing. */
size_t kc_read_system_file(const char *path, char *text, size_t room);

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

/* At least one. */
void kc_first_cpus(kc_cpu_mask *mask, long count);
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
/* Moves up to KC_PAGES_A_MOVE mapped pages. One that another process maps too stays where it is. */
void kc_move_pages(const void **pages, size_t count, int node);

#endif
