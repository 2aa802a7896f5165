/* Replays recorded tiles through the pool's schedule, on modelled threads. The engine links it; no model does.
 *
 * A tile takes as long as it did, but all that read memory slow down alike while they ask for more than it gives. A
 * shared line takes time to move to a thread that lacks it, and one thread at a time can write it.
 * A part of an epilogue goes to the thread that counts its last input, as in epilogue.c. What a
 * waiting thread reads ahead takes its share of the memory then, and none later; the tile is no faster for it. */
#include <math.h>
#include <stdlib.h>

static void charge(void *taker, const void *line, int access);
#define KC_ON_ACCESS charge
#include "schedule.h"
#include "system.h"

enum { THREADS_A_DIE = 8, BYTES_IN_FLIGHT = 32 * 64, LINES = sizeof(kc_schedule) / sizeof(kc_shared) };

/* In seconds: instructions that miss no cache. */
static const double MOVE = 2e-9, LOCKED_UPDATE = 5e-9, SPIN = 25e-9;

typedef struct {
    size_t threads;
    double bytes_a_second;
    double near_seconds, far_seconds; /* to move a line within a die, and between dies */
} kc_modelled_machine;

typedef struct {
    const size_t *items;
    size_t count;
} kc_list;

typedef struct {
    double seconds, bytes;
    size_t inputs; /* the tiles and parts that feed it */
    kc_list feeds;
} kc_recorded_part;

typedef struct {
    const double *tile_seconds;
    size_t tiles;
    double entry_seconds;  /* each thread's, before its first look */
    double setup_seconds;  /* each thread's, with its first tile */
    double bytes_a_second; /* what a tile reads at full speed */
    bool ends_at_barrier;
    const kc_list *feeds; /* for each tile, the parts that wait for it */
    size_t read_ahead;    /* the loop whose weights are fetched at its barrier, if it is one */
} kc_recorded_loop;

typedef enum { ENTERING, LOOKING, READING, COUNTING, AT_BARRIER, READING_AHEAD, WAITING, FINISHED } activity;

typedef struct replay replay;

typedef struct {
    kc_taker taker; /* first, so that an access can find its thread */
    replay *replay;
    activity activity;
    double clock; /* of its next move; on the memory's clock while it is READING */
    double demand;
    size_t loop, next_tile;
    bool is_set_up;
    size_t ahead_loop;
    double ahead_bytes; /* from the start of its own range of that loop */
    size_t *uncounted, first_uncounted; /* for each part, the inputs that it has finished */
} modelled_thread;

typedef struct {
    size_t writer;
    double written_at;
    bool is_exclusive;
} modelled_line;

typedef struct {
    size_t inputs, writer;
    double written_at;
} modelled_counter;

struct replay {
    kc_schedule schedule;
    kc_modelled_machine machine;
    const kc_recorded_loop *loops;
    size_t loop_count;
    const kc_recorded_part *parts;
    size_t part_count;
    modelled_counter *counters;
    double *ends;

    double now, memory_clock; /* the latter runs slow while memory is the limit */
    double demand;            /* bytes a second */
    modelled_thread *threads;
    modelled_line lines[LINES];
    double *copies; /* for each line, when it reaches each thread; 0 for a thread that has no copy */
};

static double transfer(const replay *self, size_t from, size_t to) {
    return from / THREADS_A_DIE == to / THREADS_A_DIE ? self->machine.near_seconds : self->machine.far_seconds;
}

/* Gives the time at which the thread has the only copy. */
static double take_line(replay *self, modelled_line *line, double *copies, const modelled_thread *thread) {
    size_t own = thread->taker.thread;
    double longest = LOCKED_UPDATE;
    bool is_owned = line->is_exclusive && line->writer == own;
    for (size_t other = 0; !is_owned && other < self->machine.threads; other++) {
        if (copies[other] && other != own) longest = fmax(longest, transfer(self, other, own));
        copies[other] = 0;
    }
    *line = (modelled_line){own, fmax(thread->clock, line->written_at) + longest, true};
    return copies[own] = line->written_at;
}

static void charge(void *taker, const void *address, int access) {
    modelled_thread *thread = taker;
    replay *self = thread->replay;
    if (access == KC_SPIN) {
        thread->clock += SPIN;
        return;
    }
    size_t own = thread->taker.thread;
    size_t index = (size_t)((const char *)address - (const char *)&self->schedule) / sizeof(kc_shared);
    modelled_line *line = &self->lines[index];
    double *copies = self->copies + index * self->machine.threads;
    if (access == KC_STORE || access == KC_UPDATE) {
        double written_at = take_line(self, line, copies, thread);
        if (access == KC_UPDATE) thread->clock = written_at;
        return;
    }
    if (!copies[own]) {
        copies[own] = fmax(thread->clock, line->written_at) + transfer(self, line->writer, own);
        line->is_exclusive = false;
    }
    if (access == KC_LOAD) thread->clock = fmax(thread->clock, copies[own]);
}

static void leave_loop(const replay *self, modelled_thread *thread) {
    thread->activity = ++thread->loop < self->loop_count ? ENTERING : FINISHED;
}

static void feed(modelled_thread *thread, kc_list parts) {
    for (size_t i = 0; i < parts.count; i++) {
        thread->uncounted[parts.items[i]]++;
        thread->first_uncounted = kc_min(thread->first_uncounted, parts.items[i]);
    }
}

static bool is_reading(const modelled_thread *thread) {
    return thread->activity == READING || thread->activity == READING_AHEAD;
}

/* From now until the thread's next move. */
static void start_reading(replay *self, modelled_thread *thread, activity activity, double bytes) {
    thread->activity = activity;
    thread->demand = bytes / (thread->clock - self->now);
    thread->clock += self->memory_clock - self->now;
    self->demand += thread->demand;
}

/* What the tiles of a loop from `first` up to `end` read. */
static double bytes_of(const kc_recorded_loop *loop, size_t first, size_t end) {
    double seconds = 0;
    for (size_t tile = first; tile < end; tile++) seconds += loop->tile_seconds[tile];
    return seconds * loop->bytes_a_second;
}

static bool read_ahead(replay *self, modelled_thread *thread) {
    size_t index = self->loops[thread->loop].read_ahead;
    if (index >= self->loop_count) return false;
    const kc_recorded_loop *loop = &self->loops[index];
    if (thread->ahead_loop != index) thread->ahead_bytes = 0;
    thread->ahead_loop = index;
    double share = bytes_of(loop, 0, loop->tiles) / (double)self->machine.threads;
    if (thread->ahead_bytes >= fmin(share, KC_MOST_READ_AHEAD)) return false;
    thread->ahead_bytes += BYTES_IN_FLIGHT;
    thread->clock += BYTES_IN_FLIGHT / loop->bytes_a_second;
    start_reading(self, thread, READING_AHEAD, BYTES_IN_FLIGHT);
    return true;
}

/* What a tile reads that the thread has not read ahead. */
static double bytes_to_read(const replay *self, const modelled_thread *thread, size_t tile) {
    const kc_recorded_loop *loop = &self->loops[thread->loop];
    size_t own = thread->taker.thread, first = kc_first_tile(&self->schedule, own, loop->tiles);
    bool is_own = first <= tile && tile < kc_first_tile(&self->schedule, own + 1, loop->tiles);
    double bytes = bytes_of(loop, tile, tile + 1);
    if (!is_own || thread->ahead_loop != thread->loop || !thread->ahead_bytes) return bytes;
    return fmin(bytes, bytes_of(loop, first, tile + 1) - thread->ahead_bytes);
}

static void start_tile(replay *self, modelled_thread *thread, size_t tile) {
    const kc_recorded_loop *loop = &self->loops[thread->loop];
    double seconds = loop->tile_seconds[tile];
    /* The tiles were recorded in order, so the recording lacks the cache miss after a jump. */
    double delay = tile == thread->next_tile ? 0 : self->machine.far_seconds;
    if (!thread->is_set_up) delay += loop->setup_seconds;
    thread->is_set_up = true;
    thread->next_tile = tile + 1;
    feed(thread, loop->feeds[tile]);
    thread->clock += delay + seconds;
    double bytes = bytes_to_read(self, thread, tile);
    if (bytes > 0) start_reading(self, thread, READING, bytes);
}

static void reach_barrier(replay *self, modelled_thread *thread) {
    thread->activity = AT_BARRIER;
    if (!kc_report_tiles(&thread->taker)) return;
    self->ends[thread->loop] = thread->clock;
    for (modelled_thread *other = self->threads; other < self->threads + self->machine.threads; other++)
        if (other->activity == WAITING) {
            other->activity = AT_BARRIER;
            other->clock = fmax(other->clock, thread->clock);
        }
}

static void look(replay *self, modelled_thread *thread) {
    const kc_recorded_loop *loop = &self->loops[thread->loop];
    size_t tile;
    thread->clock += MOVE;
    kc_outcome outcome = kc_look_for_tile(&thread->taker, loop->tiles, &tile);
    if (outcome == KC_TOOK_TILE) start_tile(self, thread, tile);
    else if (outcome == KC_NO_TILE_LEFT) thread->activity = COUNTING;
}

/* Unless the thread made all of a part's inputs, it updates the counter. If it is the last, it fetches them all. */
static void count_inputs(replay *self, modelled_thread *thread, size_t index) {
    const kc_recorded_part *part = &self->parts[index];
    modelled_counter *counter = &self->counters[index];
    size_t own = thread->taker.thread, inputs = thread->uncounted[index];
    thread->uncounted[index] = 0;
    if (inputs < part->inputs) {
        double wait = counter->inputs ? transfer(self, counter->writer, own) : self->machine.far_seconds;
        thread->clock = fmax(thread->clock, counter->written_at) + wait;
        *counter = (modelled_counter){counter->inputs + inputs, own, thread->clock};
        if (counter->inputs < part->inputs) return;
        thread->clock += ceil(part->bytes / BYTES_IN_FLIGHT) * transfer(self, 0, self->machine.threads - 1);
    }
    thread->clock += part->seconds;
    feed(thread, part->feeds);
}

static void count(replay *self, modelled_thread *thread) {
    size_t *index = &thread->first_uncounted;
    while (*index < self->part_count && !thread->uncounted[*index]) ++*index;
    if (*index < self->part_count) count_inputs(self, thread, *index);
    else if (self->loops[thread->loop].ends_at_barrier) reach_barrier(self, thread);
    else leave_loop(self, thread);
}

static void move(replay *self, modelled_thread *thread) {
    kc_taker *taker = &thread->taker;
    thread->clock = self->now;
    switch (thread->activity) {
    case ENTERING:
        thread->clock += self->loops[thread->loop].entry_seconds;
        thread->next_tile = SIZE_MAX;
        thread->is_set_up = false;
        thread->activity = LOOKING;
        break;
    case LOOKING: look(self, thread); break;
    case COUNTING: count(self, thread); break;
    case READING:
    case READING_AHEAD:
        self->demand -= thread->demand;
        thread->activity = thread->activity == READING ? LOOKING : AT_BARRIER;
        break;
    default:
        if (kc_shared_load(taker, kc_watched_line(taker)) >= taker->tiles_due) leave_loop(self, thread);
        else if (!read_ahead(self, thread)) thread->activity = WAITING;
    }
}

/* Goes on to the time of the next move, and gives its thread; NULL at the end. */
static modelled_thread *advance(replay *self) {
    double slowdown = fmax(1, self->demand / self->machine.bytes_a_second);
    modelled_thread *next = NULL;
    double soonest = INFINITY;
    for (modelled_thread *thread = self->threads; thread < self->threads + self->machine.threads; thread++) {
        if (thread->activity == WAITING || thread->activity == FINISHED) continue;
        double wait = is_reading(thread) ? (thread->clock - self->memory_clock) * slowdown : thread->clock - self->now;
        if (wait < soonest) {
            soonest = wait;
            next = thread;
        }
    }
    if (next) {
        self->now += soonest;
        self->memory_clock += soonest / slowdown;
    }
    return next;
}

/* For each loop that ends at a barrier with tiles to wait for, writes the time at which they are finished. Gives false if
 * memory is short. */
bool kc_replay(const kc_modelled_machine *machine, const kc_recorded_loop *loops, size_t loop_count,
               const kc_recorded_part *parts, size_t part_count, double *ends) {
    replay *self = kc_map_addresses(sizeof *self); /* aligned, as its lines must be */
    modelled_thread *threads = calloc(machine->threads, sizeof *threads);
    double *copies = calloc(LINES * machine->threads, sizeof *copies);
    modelled_counter *counters = calloc(part_count + 1, sizeof *counters);
    size_t *uncounted = calloc(part_count * machine->threads + 1, sizeof *uncounted);
    bool has_memory = self && kc_commit(self, sizeof *self) && threads && copies && counters && uncounted;
    if (has_memory && loop_count) {
        *self = (replay){
            .machine = *machine, .loops = loops, .loop_count = loop_count, .parts = parts, .part_count = part_count,
            .counters = counters, .ends = ends, .threads = threads, .copies = copies};
        kc_schedule_init(&self->schedule, machine->threads, NULL);
        for (size_t thread = 0; thread < machine->threads; thread++) {
            kc_taker_init(&threads[thread].taker, &self->schedule, thread);
            threads[thread].replay = self;
            threads[thread].uncounted = uncounted + thread * part_count;
        }
        for (modelled_thread *thread; (thread = advance(self));) move(self, thread);
    }
    free(uncounted);
    free(counters);
    free(copies);
    free(threads);
    kc_unmap_addresses(self, sizeof *self);
    return has_memory;
}
