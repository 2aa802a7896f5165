/* Windows 10 and later. */
#include "system.h"

#include "wide.h"

#include <process.h>

_Static_assert(sizeof(SRWLOCK) == sizeof(kc_native_lock), "system.h must have room for a lock");
_Static_assert(sizeof(CONDITION_VARIABLE) == sizeof(kc_native_condition), "system.h must have room for a condition");

double kc_seconds(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

static unsigned __stdcall run_thread(void *argument) {
    kc_thread *thread = argument;
    thread->run(thread->argument);
    return 0;
}

bool kc_start_thread(kc_thread *thread) {
    thread->native = (void *)_beginthreadex(NULL, 0, run_thread, thread, 0, NULL);
    return thread->native;
}

void kc_join_thread(kc_thread *thread) {
    WaitForSingleObject(thread->native, INFINITE);
    CloseHandle(thread->native);
}

void kc_yield(void) { SwitchToThread(); }

static SRWLOCK *lock_of(kc_monitor *monitor) { return (SRWLOCK *)&monitor->lock; }
static CONDITION_VARIABLE *condition_of(kc_monitor *monitor) { return (CONDITION_VARIABLE *)&monitor->changed; }

void kc_open_monitor(kc_monitor *monitor) {
    InitializeSRWLock(lock_of(monitor));
    InitializeConditionVariable(condition_of(monitor));
}

void kc_close_monitor(kc_monitor *monitor) { (void)monitor; }
void kc_lock(kc_monitor *monitor) { AcquireSRWLockExclusive(lock_of(monitor)); }
void kc_unlock(kc_monitor *monitor) { ReleaseSRWLockExclusive(lock_of(monitor)); }
void kc_await_notice(kc_monitor *monitor) { SleepConditionVariableSRW(condition_of(monitor), lock_of(monitor), INFINITE, 0); }
void kc_notify_all(kc_monitor *monitor) { WakeAllConditionVariable(condition_of(monitor)); }

size_t kc_page_bytes(void) {
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    return system.dwPageSize;
}

uint64_t kc_physical_bytes(void) {
    MEMORYSTATUSEX memory = {.dwLength = sizeof memory};
    return GlobalMemoryStatusEx(&memory) ? memory.ullTotalPhys : UINT64_MAX;
}

void *kc_map_addresses(size_t bytes) { return VirtualAlloc(NULL, kc_max(bytes, 1), MEM_RESERVE, PAGE_READWRITE); }
bool kc_commit(void *start, size_t bytes) { return !bytes || VirtualAlloc(start, bytes, MEM_COMMIT, PAGE_READWRITE); }

void kc_unmap_addresses(void *pages, size_t bytes) {
    (void)bytes;
    if (pages) VirtualFree(pages, 0, MEM_RELEASE);
}

static kc_status map_open_file(HANDLE file, size_t bytes, const uint8_t **mapped) {
    LARGE_INTEGER size;
    if (!GetFileSizeEx(file, &size)) return KC_UNREADABLE_WEIGHTS;
    if ((uint64_t)size.QuadPart != bytes) return KC_FOREIGN_WEIGHTS;
    HANDLE mapping = CreateFileMappingW(file, NULL, PAGE_READONLY, 0, 0, NULL);
    if (!mapping) return KC_UNREADABLE_WEIGHTS;
    void *pages = MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, 0);
    CloseHandle(mapping);
    if (!pages) return KC_UNREADABLE_WEIGHTS;
    *mapped = pages;
    return KC_OK;
}

kc_status kc_map_file(const char *path, size_t bytes, const uint8_t **mapped) {
    wchar_t *wide = kc_widened(path, KC_UP_TO_NUL, NULL);
    if (!wide) return KC_UNREADABLE_WEIGHTS;
    /* As on POSIX, others may go on writing a file that is packed on demand, or remove it. */
    DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    HANDLE file = CreateFileW(wide, GENERIC_READ, sharing, NULL, OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, NULL);
    free(wide);
    if (file == INVALID_HANDLE_VALUE) return KC_UNREADABLE_WEIGHTS;
    kc_status status = map_open_file(file, bytes, mapped);
    CloseHandle(file);
    return status;
}

void kc_unmap_file(const uint8_t *mapped, size_t bytes) {
    (void)bytes;
    if (mapped) UnmapViewOfFile(mapped);
}

/* Large pages need a privilege, and cannot be paged out. */
void kc_prefer_huge_pages(const void *pages, size_t bytes) { (void)pages, (void)bytes; }
void kc_avoid_huge_pages(const void *pages, size_t bytes) { (void)pages, (void)bytes; }

void kc_start_reading(const uint8_t *mapped, size_t bytes) {
    PrefetchVirtualMemory(GetCurrentProcess(), 1, &(WIN32_MEMORY_RANGE_ENTRY){(void *)mapped, bytes}, 0);
}

size_t kc_read_system_file(const char *path, char *text, size_t room) { return (void)path, (void)text, (void)room, 0; }

/* A process that has an affinity of its own lies within one group of processors. */
static bool is_allowed(const GROUP_AFFINITY *core) {
    DWORD_PTR own, all;
    GROUP_AFFINITY thread;
    if (!GetProcessAffinityMask(GetCurrentProcess(), &own, &all) || own == all) return true;
    return GetThreadGroupAffinity(GetCurrentThread(), &thread) && thread.Group == core->Group && own & core->Mask;
}

typedef struct {
    size_t all, fastest;
} core_counts;

static core_counts count_cores(void) {
    core_counts counts = {0};
    DWORD bytes = 0;
    GetLogicalProcessorInformationEx(RelationProcessorCore, NULL, &bytes);
    char *records = malloc(bytes);
    if (!records || !GetLogicalProcessorInformationEx(RelationProcessorCore, (void *)records, &bytes)) bytes = 0;
    BYTE best_class = 0;
    for (DWORD at = 0; at < bytes;) {
        const SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX *core = (const void *)(records + at);
        at += core->Size;
        if (!is_allowed(core->Processor.GroupMask)) continue;
        /* Older MinGW headers have no name for the byte after the flags. */
        BYTE efficiency_class = ((const BYTE *)&core->Processor)[1];
        if (efficiency_class > best_class) {
            best_class = efficiency_class;
            counts.fastest = 0;
        }
        counts.fastest += efficiency_class == best_class;
        counts.all++;
    }
    free(records);
    return counts;
}

void kc_allowed_cpus(kc_cpu_mask *mask) { kc_first_cpus(mask, (long)count_cores().all); }

size_t kc_efficiency_cores(void) {
    core_counts counts = count_cores();
    return counts.all - counts.fastest;
}
