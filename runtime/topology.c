/* Reads a topology from sysfs and the cgroups. Without those files, each CPU is a core, and all are alike. */
#include "topology.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CPU_FOLDER "/sys/devices/system/cpu/cpu%zu/"
#define NODE_FOLDER "/sys/devices/system/node/"

/* To MinGW, `printf` is Microsoft's old one, without %zu. */
#ifdef __MINGW_PRINTF_FORMAT
#define C_PRINTF __MINGW_PRINTF_FORMAT
#else
#define C_PRINTF printf
#endif

enum {
    TEXT_BYTES = 4096,
    MOST_CACHES = 5,
    ATOM_SLOWDOWN = 2, /* at one clock rate: Intel's efficiency cores have vector units of half the width */
    EFFICIENCY_SLOWDOWN = 3 /* where the system gives no speeds */
};

typedef struct {
    const char *root;
    char text[TEXT_BYTES];
} reader;

/* The start of a file, which is empty if the file is missing. It lasts until the next call. */
static __attribute__((format(C_PRINTF, 2, 3))) const char *text_of(reader *files, const char *format, ...) {
    char name[TEXT_BYTES], path[2 * TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    snprintf(path, sizeof path, "%s%s", files->root, name);
    files->text[kc_read_system_file(path, files->text, TEXT_BYTES - 1)] = 0;
    return files->text;
}

static long number_or(long otherwise, const char *text) {
    char *end;
    long number = strtol(text, &end, 10);
    return end == text || number < 0 ? otherwise : number;
}

kc_cpu_mask kc_cpus_in(const char *list) {
    kc_cpu_mask mask = {{0}};
    for (char *end; *list >= '0' && *list <= '9'; list = end + (*end == ',')) {
        size_t first = strtoul(list, &end, 10);
        size_t last = *end == '-' ? strtoul(end + 1, &end, 10) : first;
        for (size_t cpu = first; cpu <= last && cpu < KC_MAX_CPUS; cpu++) kc_add_cpu(&mask, cpu);
    }
    return mask;
}

/* 0 for none. Version 2 of cgroups has both numbers in one file. */
static size_t quota_of_group(reader *files, bool is_version_2, const char *group) {
    long quota = 0, period = 0;
    if (is_version_2) {
        if (sscanf(text_of(files, "/sys/fs/cgroup%s/cpu.max", group), "%ld %ld", &quota, &period) != 2) return 0;
    } else {
        quota = number_or(0, text_of(files, "/sys/fs/cgroup/cpu%s/cpu.cfs_quota_us", group));
        period = number_or(0, text_of(files, "/sys/fs/cgroup/cpu%s/cpu.cfs_period_us", group));
    }
    return quota > 0 && period > 0 ? kc_max(1, (size_t)(quota / period)) : 0;
}

/* The least of the process's groups and those above them. A container may see its own group as the root. */
static size_t read_quota(reader *files) {
    char lines[TEXT_BYTES], *rest;
    strcpy(lines, text_of(files, "/proc/self/cgroup"));
    size_t least = 0;
    for (char *line = strtok_r(lines, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        bool is_version_2 = !strncmp(line, "0::", 3);
        bool is_for_cpus = strstr(line, ":cpu,") || strstr(line, ":cpu:") || strstr(line, ",cpu:");
        char *group = strchr(line, '/');
        if (!group || !(is_version_2 || is_for_cpus)) continue;
        for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
            *end = 0;
            size_t quota = quota_of_group(files, is_version_2, group);
            if (quota && (!least || quota < least)) least = quota;
        }
    }
    return least;
}

static int last_cache_of(reader *files, size_t cpu) {
    for (int index = 0; index < MOST_CACHES; index++)
        if (number_or(0, text_of(files, CPU_FOLDER "cache/index%d/level", cpu, index)) == 3)
            return (int)number_or(0, text_of(files, CPU_FOLDER "cache/index%d/shared_cpu_list", cpu, index));
    return -1;
}

static void add_cpu(reader *files, kc_topology *topology, size_t cpu) {
    int id = (int)number_or((long)cpu, text_of(files, CPU_FOLDER "topology/thread_siblings_list", cpu));
    kc_core *core = topology->cores;
    while (core < topology->cores + topology->core_count && core->id != id) core++;
    if (core == topology->cores + topology->core_count) {
        topology->core_count++;
        core->id = id;
        core->socket = (int)number_or(0, text_of(files, CPU_FOLDER "topology/physical_package_id", cpu));
        core->cache = last_cache_of(files, cpu);
    }
    kc_add_cpu(&core->cpus, cpu);
    core->cpu_count++;
}

#define FOR_CORES(core, topology) \
    for (kc_core *core = (topology)->cores; core < (topology)->cores + (topology)->core_count; core++)

static void read_nodes(reader *files, kc_topology *topology) {
    kc_cpu_mask online = kc_cpus_in(text_of(files, NODE_FOLDER "online"));
    for (size_t node = 0, found = 0; node < KC_MAX_CPUS; node++) {
        if (!kc_has_cpu(&online, node)) continue;
        topology->has_nodes = ++found > 1;
        const char *total = strstr(text_of(files, NODE_FOLDER "node%zu/meminfo", node), "MemTotal:");
        size_t bytes = total ? 1024 * (size_t)number_or(0, total + strlen("MemTotal:")) : 0;
        kc_cpu_mask cpus = kc_cpus_in(text_of(files, NODE_FOLDER "node%zu/cpulist", node));
        FOR_CORES(core, topology)
            if (kc_has_cpu(&cpus, (size_t)core->id)) {
                core->node = (int)node;
                core->node_bytes = bytes;
            }
    }
}

/* The system's capacities, where they differ. Otherwise, as on most x86 machines, the highest clock rates. */
static void read_speeds(reader *files, kc_topology *topology) {
    bool has_capacities = false;
    FOR_CORES(core, topology) {
        core->speed = (size_t)number_or(1, text_of(files, CPU_FOLDER "cpu_capacity", (size_t)core->id));
        has_capacities |= core->speed != topology->cores->speed;
    }
    kc_cpu_mask atoms = kc_cpus_in(text_of(files, "/sys/devices/cpu_atom/cpus"));
    size_t fast_cores = kc_excess(topology->core_count, kc_efficiency_cores());
    size_t fastest = 1;
    FOR_CORES(core, topology) {
        size_t cpu = (size_t)core->id;
        if (!has_capacities) {
            core->speed = (size_t)number_or(KC_FULL_SPEED, text_of(files, CPU_FOLDER "cpufreq/cpuinfo_max_freq", cpu));
            if (kc_has_cpu(&atoms, cpu)) core->speed /= ATOM_SLOWDOWN;
            if (core >= topology->cores + fast_cores) core->speed /= EFFICIENCY_SLOWDOWN;
        }
        fastest = kc_max(fastest, core->speed);
    }
    FOR_CORES(core, topology) core->speed = kc_max(1, core->speed * KC_FULL_SPEED / fastest);
}

static int by_place(const void *left, const void *right) {
    const kc_core *a = left, *b = right;
    if (a->socket != b->socket) return a->socket - b->socket;
    if (a->node != b->node) return a->node - b->node;
    return a->cache != b->cache ? a->cache - b->cache : a->id - b->id;
}

kc_topology *kc_read_topology(const char *root, const kc_cpu_mask *allowed) {
    size_t cpus = 0;
    for (size_t cpu = 0; cpu < KC_MAX_CPUS; cpu++) cpus += kc_has_cpu(allowed, cpu);
    kc_topology *topology = calloc(1, sizeof *topology + cpus * sizeof(kc_core));
    if (!topology) return NULL;
    reader files = {.root = root};
    for (size_t cpu = 0; cpu < KC_MAX_CPUS; cpu++)
        if (kc_has_cpu(allowed, cpu)) add_cpu(&files, topology, cpu);
    read_nodes(&files, topology);
    read_speeds(&files, topology);
    topology->quota = read_quota(&files);
    qsort(topology->cores, topology->core_count, sizeof(kc_core), by_place);
    return topology;
}

kc_topology *kc_own_topology(void) {
    kc_cpu_mask allowed;
    kc_allowed_cpus(&allowed);
    return kc_read_topology("", &allowed);
}
