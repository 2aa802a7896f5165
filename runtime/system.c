#include "system.h"

#include <unistd.h>
#if defined(__linux__)
#include <sys/syscall.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

size_t kc_page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static void first_cpus(kc_cpu_mask *mask, long count) {
    *mask = (kc_cpu_mask){{1}};
    for (long cpu = 1; cpu < count && cpu < KC_MAX_CPUS; cpu++) kc_add_cpu(mask, (size_t)cpu);
}

#if defined(__linux__)

enum { MOVE_UNSHARED = 2 }; /* MPOL_MF_MOVE */

void kc_allowed_cpus(kc_cpu_mask *mask) {
    *mask = (kc_cpu_mask){{0}};
    if (syscall(SYS_sched_getaffinity, 0, sizeof *mask, mask) < 0) first_cpus(mask, sysconf(_SC_NPROCESSORS_ONLN));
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

void kc_allowed_cpus(kc_cpu_mask *mask) { first_cpus(mask, number_named("hw.physicalcpu")); }
size_t kc_efficiency_cores(void) { return (size_t)number_named("hw.perflevel1.physicalcpu"); }
#else
void kc_allowed_cpus(kc_cpu_mask *mask) { first_cpus(mask, sysconf(_SC_NPROCESSORS_ONLN)); }
size_t kc_efficiency_cores(void) { return 0; }
#endif

void kc_keep_to(const kc_cpu_mask *mask) { (void)mask; }
void kc_move_to(const kc_cpu_mask *mask) { (void)mask; }
bool kc_has_memory_policy(void) { return false; }
void kc_move_pages(const void **pages, size_t count, int node) { (void)pages, (void)count, (void)node; }

#endif
