/* Linux, macOS and other POSIX systems. */
#include "system.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#if defined(__linux__)
#include <sys/syscall.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#ifndef MAP_NORESERVE
#define MAP_NORESERVE 0
#endif

double kc_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void *run_thread(void *argument) {
    kc_thread *thread = argument;
    thread->run(thread->argument);
    return NULL;
}

bool kc_start_thread(kc_thread *thread) { return !pthread_create(&thread->native, NULL, run_thread, thread); }
void kc_join_thread(kc_thread *thread) { pthread_join(thread->native, NULL); }
void kc_yield(void) { sched_yield(); }

void kc_open_monitor(kc_monitor *monitor) {
    pthread_mutex_init(&monitor->lock, NULL);
    pthread_cond_init(&monitor->changed, NULL);
}

void kc_close_monitor(kc_monitor *monitor) {
    pthread_cond_destroy(&monitor->changed);
    pthread_mutex_destroy(&monitor->lock);
}

void kc_lock(kc_monitor *monitor) { pthread_mutex_lock(&monitor->lock); }
void kc_unlock(kc_monitor *monitor) { pthread_mutex_unlock(&monitor->lock); }
void kc_await_notice(kc_monitor *monitor) { pthread_cond_wait(&monitor->changed, &monitor->lock); }
void kc_notify_all(kc_monitor *monitor) { pthread_cond_broadcast(&monitor->changed); }

size_t kc_page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }
uint64_t kc_physical_bytes(void) { return (uint64_t)sysconf(_SC_PHYS_PAGES) * kc_page_bytes(); }

/* One byte more than asked, since an empty mapping is an error. */
void *kc_map_addresses(size_t bytes) {
    void *pages = mmap(NULL, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

bool kc_commit(void *start, size_t bytes) { return (void)start, (void)bytes, true; }

void kc_unmap_addresses(void *pages, size_t bytes) {
    if (pages) munmap(pages, bytes + 1);
}

static kc_status map_open_file(int file, size_t bytes, const uint8_t **mapped) {
    struct stat status;
    if (fstat(file, &status)) return KC_UNREADABLE_WEIGHTS;
    if ((uint64_t)status.st_size != bytes) return KC_FOREIGN_WEIGHTS;
    void *pages = mmap(NULL, bytes, PROT_READ, MAP_SHARED, file, 0);
    if (pages == MAP_FAILED) return KC_UNREADABLE_WEIGHTS;
    *mapped = pages;
    return KC_OK;
}

kc_status kc_map_file(const char *path, size_t bytes, const uint8_t **mapped) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return KC_UNREADABLE_WEIGHTS;
    kc_status status = map_open_file(file, bytes, mapped);
    close(file);
    return status;
}

void kc_unmap_file(const uint8_t *mapped, size_t bytes) {
    if (mapped) munmap((void *)mapped, bytes);
}

#ifdef MADV_HUGEPAGE
void kc_prefer_huge_pages(const void *pages, size_t bytes) { madvise((void *)pages, bytes, MADV_HUGEPAGE); }
void kc_avoid_huge_pages(const void *pages, size_t bytes) { madvise((void *)pages, bytes, MADV_NOHUGEPAGE); }
#else
void kc_prefer_huge_pages(const void *pages, size_t bytes) { (void)pages, (void)bytes; }
void kc_avoid_huge_pages(const void *pages, size_t bytes) { (void)pages, (void)bytes; }
#endif

void kc_start_reading(const uint8_t *mapped, size_t bytes) {
    size_t before = (uintptr_t)mapped % kc_page_bytes();
    madvise((void *)(mapped - before), before + bytes, MADV_WILLNEED);
}

size_t kc_read_system_file(const char *path, char *text, size_t room) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    size_t bytes = 0;
    for (ssize_t more; bytes < room && (more = read(file, text + bytes, room - bytes)) > 0;) bytes += (size_t)more;
    close(file);
    return bytes;
}

#if defined(__linux__)

enum { MOVE_UNSHARED = 2 }; /* MPOL_MF_MOVE */

void kc_allowed_cpus(kc_cpu_mask *mask) {
    *mask = (kc_cpu_mask){{0}};
    if (syscall(SYS_sched_getaffinity, 0, sizeof *mask, mask) < 0) kc_first_cpus(mask, sysconf(_SC_NPROCESSORS_ONLN));
}

size_t kc_efficiency_cores(void) { return 0; }

void kc_keep_to(const kc_cpu_mask *mask) { syscall(SYS_sched_setaffinity, 0, sizeof *mask, mask); }

void kc_move_to(const kc_cpu_mask *mask) {
    unsigned cpu;
    if (syscall(SYS_getcpu, &cpu, NULL, NULL) || kc_has_cpu(mask, cpu)) return;
    kc_cpu_mask allowed, both;
    kc_allowed_cpus(&allowed);
    for (size_t word = 0; word < KC_MAX_CPUS / 64; word++) both.words[word] = allowed.words[word] & mask->words[word];
    kc_keep_to(&both); /* the system refuses an empty mask */
    kc_keep_to(&allowed);
}

bool kc_has_memory_policy(void) {
    int policy;
    return !syscall(SYS_get_mempolicy, &policy, NULL, 0L, NULL, 0L) && policy;
}

void kc_move_pages(const void **pages, size_t count, int node) {
    int nodes[KC_PAGES_A_MOVE], results[KC_PAGES_A_MOVE];
    /* Asking is cheap, while a move interrupts every CPU. */
    if (syscall(SYS_move_pages, 0, count, pages, NULL, results, 0)) return;
    size_t strays = 0;
    for (size_t page = 0; page < count; page++)
        if (results[page] != node) {
            pages[strays] = pages[page];
            nodes[strays++] = node;
        }
    if (strays) syscall(SYS_move_pages, 0, strays, pages, nodes, results, MOVE_UNSHARED);
}

#else

#if defined(__APPLE__)
/* 0 if the system has no such number. */
static int number_named(const char *name) {
    int number = 0;
    size_t size = sizeof number;
    return sysctlbyname(name, &number, &size, NULL, 0) ? 0 : number;
}

void kc_allowed_cpus(kc_cpu_mask *mask) { kc_first_cpus(mask, number_named("hw.physicalcpu")); }
size_t kc_efficiency_cores(void) { return (size_t)number_named("hw.perflevel1.physicalcpu"); }
#else
void kc_allowed_cpus(kc_cpu_mask *mask) { kc_first_cpus(mask, sysconf(_SC_NPROCESSORS_ONLN)); }
size_t kc_efficiency_cores(void) { return 0; }
#endif

#endif
