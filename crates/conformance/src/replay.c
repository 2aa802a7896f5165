/* Replays recorded steps on a compiled model: replay THREADS < steps > results. The weights' path comes first.
 *
 * It stands in for the runtime's pages.c. Every buffer starts full of NaN and ends at a page that faults, so a kernel
 * that reads what it never wrote gives wrong bits, and one that overruns its memory crashes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"
#include "system.h"

enum { POISON = 0xff, MOST = 512, POISONED_BYTES = 64 << 20 };

/* Addresses that fault, and how to let some of them be used. */
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>

static uint8_t *forbidden(size_t bytes) { return kc_map_addresses(bytes); }
static bool allow(uint8_t *start, size_t bytes) { return kc_commit(start, bytes); }
#else
#include <sys/mman.h>

static uint8_t *forbidden(size_t bytes) {
    void *pages = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

static bool allow(uint8_t *start, size_t bytes) { return !bytes || !mprotect(start, bytes, PROT_READ | PROT_WRITE); }
#endif

static size_t whole_pages(size_t bytes) { return kc_round_up(bytes, kc_page_bytes()); }

/* Only the pages that hold `length` bytes from `start` on can be touched. */
static uint8_t *guarded_part(size_t bytes, size_t start, size_t length) {
    uint8_t *pages = forbidden(whole_pages(bytes) + 1);
    if (!pages) exit(3);
    uint8_t *end = pages + whole_pages(bytes), *memory = end - bytes, *first = end - whole_pages(bytes - start);
    if (!allow(first, (size_t)(memory + start + length - first))) exit(3);
    memset(memory + start, POISON, kc_min(length, POISONED_BYTES));
    return memory;
}

static void *guarded(size_t bytes) { return guarded_part(bytes, 0, bytes); }

static void unguard(void *memory, size_t bytes) {
    kc_unmap_addresses((uint8_t *)memory + bytes - whole_pages(bytes), whole_pages(bytes) + 1);
}

void *kc_reserve(size_t bytes) { return guarded(kc_round_up(bytes, 128)); }
void kc_release(void *pages, size_t bytes) { unguard(pages, kc_round_up(bytes, 128)); }

static void check(kc_status status) {
    if (!status) return;
    fprintf(stderr, "%s\n", kc_status_text(status));
    exit(1);
}

static size_t read_size(void) {
    uint64_t size;
    if (fread(&size, sizeof size, 1, stdin) != 1) exit(2);
    return size;
}

static size_t read_count(void) {
    size_t count = read_size();
    if (count > MOST) exit(2);
    return count;
}

static void *read_buffer(size_t *bytes) {
    void *buffer = guarded(*bytes = read_size());
    if (fread(buffer, 1, *bytes, stdin) != *bytes) exit(2);
    return buffer;
}

static size_t pool_bytes(const kc_memory *memory) {
    return memory->pool_pages * KC_PAGE_TOKENS * kc_compiled_model()->state_bytes_per_token;
}

/* Some memory of a sequence, with the part of it that the step may touch. */
typedef struct {
    uint8_t *memory;
    size_t bytes, start, length;
} excerpt;

static excerpt read_excerpt(size_t bytes) {
    if (read_size() != bytes) exit(2);
    excerpt part = {.bytes = bytes, .start = read_size()};
    part.length = read_size();
    part.memory = guarded_part(bytes, part.start, part.length);
    if (fread(part.memory + part.start, 1, part.length, stdin) != part.length) exit(2);
    return part;
}

static void write_excerpt(excerpt part) {
    fwrite(part.memory + part.start, 1, part.length, stdout);
    unguard(part.memory, part.bytes);
}

/* The pages lie in reverse, so a kernel that takes a cache for one run of memory gives wrong bits. */
static kc_span read_span(excerpt *fixed, excerpt *pool) {
    kc_span span = {.rows = read_size()};
    span.start = read_size();
    span.draft.accepted = (uint32_t)read_size();
    size_t path_bytes;
    span.draft.paths = read_buffer(&path_bytes);
    span.draft.rows = path_bytes / sizeof *span.draft.paths;
    size_t count = read_size();
    uint32_t *pages = guarded(count * sizeof *pages);
    for (size_t page = 0; page < count; page++) pages[page] = (uint32_t)(count - 1 - page);
    span.memory = (kc_memory){.pool_pages = count, .pages = pages, .page_count = count};
    *fixed = read_excerpt(kc_compiled_model()->fixed_state_bytes);
    *pool = read_excerpt(pool_bytes(&span.memory));
    span.memory.fixed = fixed->memory;
    span.memory.pool = pool->memory;
    return span;
}

/* A channel's value, of which this rank brings the bytes from `first` up to `end`. */
typedef struct {
    size_t channel, first, end, bytes;
    uint8_t *units;
    bool is_done;
} exchange;

typedef struct {
    size_t count;
    exchange items[MOST];
} peers;

static void read_peers(peers *others) {
    others->count = read_count();
    for (exchange *each = others->items; each < others->items + others->count; each++) {
        *each = (exchange){.channel = read_size()};
        each->first = read_size();
        each->end = read_size();
        each->units = read_buffer(&each->bytes);
    }
}

/* Fails unless the rank brings its recorded part, and only once. */
static bool stand_in(void *context, size_t channel, void *units, size_t bytes) {
    peers *others = context;
    for (exchange *each = others->items; each < others->items + others->count; each++) {
        if (each->channel != channel) continue;
        if (each->is_done || each->bytes != bytes) return false;
        if (memcmp((uint8_t *)units + each->first, each->units + each->first, each->end - each->first)) return false;
        memcpy(units, each->units, bytes);
        return each->is_done = true;
    }
    return false;
}

static void dismiss(peers *others) {
    for (exchange *each = others->items; each < others->items + others->count; each++) {
        check(each->is_done ? KC_OK : KC_LINK_FAILED);
        unguard(each->units, each->bytes);
    }
}

static void write_and_free(void *buffer, size_t bytes) {
    fwrite(buffer, 1, bytes, stdout);
    unguard(buffer, bytes);
}

static void replay_step(const kc_weights *weights, size_t threads) {
    size_t dims[MOST], input_bytes[MOST], output_bytes[MOST];
    void *inputs[MOST], *outputs[MOST];
    kc_span spans[MOST];
    excerpt fixed[MOST], pools[MOST];
    size_t plan = read_size(), dim_count = read_count();
    for (size_t i = 0; i < dim_count; i++) dims[i] = read_size();
    size_t input_count = read_count();
    for (size_t i = 0; i < input_count; i++) inputs[i] = read_buffer(&input_bytes[i]);
    size_t output_count = read_count();
    for (size_t i = 0; i < output_count; i++) outputs[i] = guarded(output_bytes[i] = read_size());
    size_t span_count = read_count();
    for (size_t i = 0; i < span_count; i++) spans[i] = read_span(&fixed[i], &pools[i]);

    kc_session *session;
    check(kc_session_open(weights, threads, &session));
    size_t variable_bytes;
    float *variables = kc_session_variables(session, &variable_bytes);
    if (variable_bytes && fread(variables, 1, variable_bytes, stdin) != variable_bytes) exit(2);
    peers others;
    read_peers(&others);
    kc_session_link(session, stand_in, &others);
    check(kc_run(session, plan, &(kc_step){dims, (const void *const *)inputs, outputs, spans, span_count}));
    dismiss(&others);
    if (variable_bytes) fwrite(variables, 1, variable_bytes, stdout);
    kc_session_close(session);

    for (size_t i = 0; i < input_count; i++) unguard(inputs[i], input_bytes[i]);
    for (size_t i = 0; i < output_count; i++) write_and_free(outputs[i], output_bytes[i]);
    for (size_t i = 0; i < span_count; i++) {
        const kc_memory *memory = &spans[i].memory;
        write_excerpt(fixed[i]);
        write_excerpt(pools[i]);
        unguard((void *)spans[i].draft.paths, spans[i].draft.rows * sizeof *spans[i].draft.paths);
        unguard((void *)memory->pages, memory->page_count * sizeof *memory->pages);
    }
    fflush(stdout);
}

int main(int count, char **arguments) {
    kc_weights *weights;
    if (count != 2) return 2;
#ifdef _WIN32
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
#endif
    size_t path_bytes = read_size();
    char *path = calloc(path_bytes + 1, 1);
    if (!path || fread(path, 1, path_bytes, stdin) != path_bytes) return 2;
    check(kc_weights_open(kc_compiled_model(), path, &weights));
    free(path);
    for (size_t steps = read_size(); steps; steps--) replay_step(weights, (size_t)atoi(arguments[1]));
    kc_weights_close(weights);
    return 0;
}
