/* Picks what stands behind system.h. */
#ifdef _WIN32
#include "system/windows.c"
#else
#include "system/posix.c"
#endif

#ifndef __linux__
void kc_keep_to(const kc_cpu_mask *mask) { (void)mask; }
void kc_move_to(const kc_cpu_mask *mask) { (void)mask; }
bool kc_has_memory_policy(void) { return false; }
void kc_move_pages(const void **pages, size_t count, int node) { (void)pages, (void)count, (void)node; }
#endif

void kc_first_cpus(kc_cpu_mask *mask, long count) {
    *mask = (kc_cpu_mask){{1}};
    for (long cpu = 1; cpu < count && cpu < KC_MAX_CPUS; cpu++) kc_add_cpu(mask, (size_t)cpu);
}
