/* Which thread takes which tile, and how they learn that all are finished. Nothing here waits: the pool runs it on real
 * threads, and the replay on modelled ones.
 *
 * A split is one loop over tiles. Each thread has a range of it, which it takes from the front, so that its reads are
 * sequential. It then steals from the back of other ranges, the nearest first. It leaves only when every tile is taken,
 * so one thread can do all the work.
 *
 * Neighbouring threads form groups, about as many as each has members. A group has one mark for all its ranges, counts
 * its own finished tiles, and watches its own copy of the total. So no line is written by all threads, or polled by all. */
#ifndef KC_SCHEDULE_H
#define KC_SCHEDULE_H

#include <stdatomic.h>

#include "topology.h"

enum {
    KC_LINE_PAIR = 128, /* some CPUs fetch cache lines in pairs */
    KC_MAX_GROUPS = 64,
    KC_MOST_READ_AHEAD = 256 * 1024, /* bytes that a waiting thread fetches; they must stay in its cache */
    KC_SMALLEST_GROUP = 8,
    KC_LONGEST_SPLIT = 0xffff, /* what a cursor can count; a longer loop is several splits */
    KC_PATIENCE = 32           /* spins that an idle thread gives other groups to take their own tiles */
};

typedef struct {
    _Alignas(KC_LINE_PAIR) _Atomic uint64_t value;
} kc_shared;

typedef enum { KC_LOAD, KC_PREFETCH, KC_STORE, KC_UPDATE, KC_SPIN } kc_access;

/* A file that defines this first is told of each access to a shared line. */
#ifndef KC_ON_ACCESS
#define KC_ON_ACCESS(taker, line, access) (void)(taker)
#endif

typedef struct {
    kc_shared emptied;  /* so many splits have no tile left in the group's ranges; it may lag */
    kc_shared finished; /* tiles of those ranges */
    kc_shared released; /* a copy of the schedule's `finished`; it may lag */
} kc_group;

typedef struct {
    size_t threads, group_count;
    size_t first_thread[KC_MAX_GROUPS + 1];
    uint8_t nearest[KC_MAX_GROUPS][KC_MAX_GROUPS]; /* for each group, all groups by their distance */
    uint64_t share_before[KC_MAX_THREADS + 1];     /* of a split, in units of 2^-32 */

    kc_shared finished; /* tiles, reported by whole groups */
    kc_group groups[KC_MAX_GROUPS];
    /* The latest split to reach a range, then 16 bits each for the tiles taken from its back and its front. */
    kc_shared cursors[KC_MAX_THREADS];
} kc_schedule;

typedef enum { KC_AT_OWN_RANGE, KC_AT_MARK, KC_AT_OTHER_RANGE } kc_search;

/* One thread's view of the schedule. */
typedef struct {
    kc_schedule *schedule;
    size_t thread, group;

    uint64_t split;       /* how many it has left */
    size_t earlier_tiles; /* of the same loop, in those splits */
    kc_search search;
    size_t groups_passed, ranges_left, range, range_group;
    bool has_front; /* it was the first to come to `range` */
    size_t patience;

    uint64_t tiles_due;
    struct {
        uint64_t due, due_at_last_barrier, unreported;
    } of_group[KC_MAX_GROUPS];
} kc_taker;

KC_INLINE void kc_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

KC_INLINE uint64_t kc_shared_load(kc_taker *taker, kc_shared *line) {
    KC_ON_ACCESS(taker, line, KC_LOAD);
    return atomic_load_explicit(&line->value, memory_order_acquire);
}

KC_INLINE void kc_shared_prefetch(kc_taker *taker, kc_shared *line) {
    KC_ON_ACCESS(taker, line, KC_PREFETCH);
    __builtin_prefetch(line);
}

KC_INLINE void kc_shared_store(kc_taker *taker, kc_shared *line, uint64_t value) {
    KC_ON_ACCESS(taker, line, KC_STORE);
    atomic_store_explicit(&line->value, value, memory_order_release);
}

/* Gives the sum. */
KC_INLINE uint64_t kc_shared_add(kc_taker *taker, kc_shared *line, uint64_t amount) {
    KC_ON_ACCESS(taker, line, KC_UPDATE);
    return atomic_fetch_add(&line->value, amount) + amount;
}

/* A group never spans nodes, nor caches that are large enough to be groups. Gives false if that takes too many. */
static inline bool kc_form_groups(kc_schedule *schedule, const kc_seat *seats) {
    size_t threads = schedule->threads;
    size_t members = KC_SMALLEST_GROUP;
    while (members * members < threads) members *= 2;
    schedule->group_count = 0;
    for (size_t first = 0, end = 1; first < threads; first = end++) {
        for (; end < threads; end++) {
            bool is_new_cache = seats && seats[end].cache != seats[end - 1].cache && end - first > members / 2;
            if (is_new_cache || (seats && seats[end].node != seats[first].node)) break;
        }
        size_t groups = kc_ceil_div(end - first, members);
        if (schedule->group_count + groups > KC_MAX_GROUPS) return false;
        for (size_t group = 0; group < groups; group++)
            schedule->first_thread[schedule->group_count++] = first + (end - first) * group / groups;
    }
    schedule->first_thread[schedule->group_count] = threads;
    return true;
}

/* First those of the same node; among these, first those whose indices share the most leading bits with the group's. */
static inline void kc_order_groups(kc_schedule *schedule, const kc_seat *seats, size_t group) {
    size_t found = 0;
    for (int wants_remote = 0; wants_remote < 2; wants_remote++)
        for (size_t distance = 0; distance < KC_MAX_GROUPS; distance++) {
            size_t other = group ^ distance;
            if (other >= schedule->group_count) continue;
            const size_t *first = schedule->first_thread;
            bool is_remote = seats && seats[first[other]].node != seats[first[group]].node;
            if (is_remote == wants_remote) schedule->nearest[group][found++] = (uint8_t)other;
        }
}

/* A thread's range is in proportion to its speed. Without `seats`, all threads are alike. */
static inline void kc_schedule_init(kc_schedule *schedule, size_t threads, const kc_seat *seats) {
    schedule->threads = threads;
    if (!kc_form_groups(schedule, seats)) kc_form_groups(schedule, NULL);
    for (size_t group = 0; group < schedule->group_count; group++) kc_order_groups(schedule, seats, group);
    uint64_t *before = schedule->share_before;
    before[0] = 0;
    for (size_t thread = 0; thread < threads; thread++) before[thread + 1] = before[thread] + (seats ? seats[thread].speed : 1);
    uint64_t total = before[threads];
    for (size_t thread = 0; thread <= threads; thread++) before[thread] = (before[thread] << 32) / total;
}

/* Before a step, while no thread is in one. */
static inline void kc_schedule_reset(kc_schedule *schedule) {
    atomic_store_explicit(&schedule->finished.value, 0, memory_order_relaxed);
    for (kc_group *group = schedule->groups; group < schedule->groups + schedule->group_count; group++) {
        atomic_store_explicit(&group->emptied.value, 0, memory_order_relaxed);
        atomic_store_explicit(&group->finished.value, 0, memory_order_relaxed);
        atomic_store_explicit(&group->released.value, 0, memory_order_relaxed);
    }
    for (size_t thread = 0; thread < schedule->threads; thread++)
        atomic_store_explicit(&schedule->cursors[thread].value, 0, memory_order_relaxed);
}

KC_INLINE void kc_return_to_own_range(kc_taker *taker) {
    taker->search = KC_AT_OWN_RANGE;
    taker->range = taker->thread;
    taker->range_group = taker->group;
    taker->groups_passed = 0;
    taker->has_front = false;
    taker->patience = KC_PATIENCE;
}

static inline void kc_taker_init(kc_taker *taker, kc_schedule *schedule, size_t thread) {
    *taker = (kc_taker){.schedule = schedule, .thread = thread};
    while (schedule->first_thread[taker->group + 1] <= thread) taker->group++;
    kc_return_to_own_range(taker);
}

/* As its thread enters a step. */
static inline void kc_taker_reset(kc_taker *taker) {
    taker->split = taker->tiles_due = 0;
    for (size_t group = 0; group < taker->schedule->group_count; group++)
        taker->of_group[group].due = taker->of_group[group].due_at_last_barrier = 0;
}

/* Rounds up, so that a lone tile is the calling thread's. */
KC_INLINE size_t kc_first_tile(const kc_schedule *schedule, size_t thread, size_t count) {
    return (size_t)((count * schedule->share_before[thread] + UINT32_MAX) >> 32);
}

KC_INLINE size_t kc_tiles_of_group(const kc_schedule *schedule, size_t group, size_t count) {
    const size_t *threads = &schedule->first_thread[group];
    return kc_first_tile(schedule, threads[1], count) - kc_first_tile(schedule, threads[0], count);
}

/* The first to come has the front, even if it is a thief: an absent thread's range is still read in order. */
KC_INLINE bool kc_take_from_range(kc_taker *taker, size_t count, size_t *tile) {
    size_t first = kc_first_tile(taker->schedule, taker->range, count);
    size_t end = kc_first_tile(taker->schedule, taker->range + 1, count);
    if (first == end) return false;
    kc_shared *cursor = &taker->schedule->cursors[taker->range];
    uint64_t untouched = taker->split << 32;
    for (uint64_t seen = kc_shared_load(taker, cursor);;) {
        uint64_t taken = seen < untouched ? 0 : seen - untouched;
        uint64_t front = taken & 0xffff;
        uint64_t back = taken >> 16;
        /* A cursor from a later split is past the end too: nobody moves on while a tile is left. */
        if (front + back >= end - first) return false;
        bool has_front = taker->has_front || !taken;
        KC_ON_ACCESS(taker, cursor, KC_UPDATE);
        if (!atomic_compare_exchange_weak(&cursor->value, &seen, untouched + taken + (has_front ? 1 : 1 << 16))) continue;
        *tile = taker->earlier_tiles + (size_t)(has_front ? first + front : end - 1 - back);
        taker->has_front = has_front;
        taker->patience = 0;
        taker->of_group[taker->range_group].unreported++;
        return true;
    }
}

KC_INLINE void kc_pass_group(kc_taker *taker) {
    taker->search = KC_AT_MARK;
    if (taker->groups_passed++) return;
    kc_schedule *schedule = taker->schedule;
    for (size_t group = 0; group < schedule->group_count; group++)
        if (group != taker->group) kc_shared_prefetch(taker, &schedule->groups[group].emptied);
}

/* Thieves start at different ranges of a group. */
KC_INLINE void kc_enter_group(kc_taker *taker, size_t group) {
    kc_schedule *schedule = taker->schedule;
    size_t first = schedule->first_thread[group];
    size_t members = schedule->first_thread[group + 1] - first;
    size_t next_seat = taker->thread - schedule->first_thread[taker->group] + 1;
    taker->search = KC_AT_OTHER_RANGE;
    taker->range = first + (next_seat < members ? next_seat : 0);
    taker->range_group = group;
    taker->ranges_left = members;
    for (size_t range = first; range < first + members; range++) kc_shared_prefetch(taker, &schedule->cursors[range]);
}

KC_INLINE bool kc_is_marked(kc_taker *taker, size_t group) {
    kc_schedule *schedule = taker->schedule;
    return schedule->group_count > 1 && kc_shared_load(taker, &schedule->groups[group].emptied) > taker->split;
}

/* Without patience, every idle thread would rush at the few tiles of a small split. */
KC_INLINE void kc_look_at_mark(kc_taker *taker, size_t count) {
    size_t group = taker->schedule->nearest[taker->group][taker->groups_passed];
    if (!kc_tiles_of_group(taker->schedule, group, count) || kc_is_marked(taker, group)) {
        kc_pass_group(taker);
    } else if (group != taker->group && taker->patience) {
        taker->patience--;
        KC_ON_ACCESS(taker, NULL, KC_SPIN);
        kc_relax();
    } else {
        kc_enter_group(taker, group);
    }
}

KC_INLINE void kc_pass_range(kc_taker *taker) {
    kc_schedule *schedule = taker->schedule;
    size_t group = taker->range_group;
    taker->has_front = false;
    if (taker->search == KC_AT_OWN_RANGE) {
        taker->search = KC_AT_MARK;
    } else if (--taker->ranges_left) {
        if (++taker->range == schedule->first_thread[group + 1]) taker->range = schedule->first_thread[group];
    } else {
        if (schedule->group_count > 1 && !kc_is_marked(taker, group))
            kc_shared_store(taker, &schedule->groups[group].emptied, taker->split + 1);
        kc_pass_group(taker);
    }
}

KC_INLINE void kc_leave_split(kc_taker *taker, size_t count) {
    for (size_t group = 0; group < taker->schedule->group_count; group++)
        taker->of_group[group].due += kc_tiles_of_group(taker->schedule, group, count);
    taker->tiles_due += count;
    taker->earlier_tiles += count;
    taker->split++;
    kc_return_to_own_range(taker);
}

typedef enum { KC_LOOK_AGAIN, KC_TOOK_TILE, KC_NO_TILE_LEFT } kc_outcome;

/* One move in the search for a tile of a loop that has `tiles`. */
KC_INLINE kc_outcome kc_look_for_tile(kc_taker *taker, size_t tiles, size_t *tile) {
    size_t count = kc_min(tiles - taker->earlier_tiles, KC_LONGEST_SPLIT);
    if (taker->search == KC_AT_MARK) kc_look_at_mark(taker, count);
    else if (kc_take_from_range(taker, count, tile)) return KC_TOOK_TILE;
    else kc_pass_range(taker);
    if (taker->groups_passed < taker->schedule->group_count) return KC_LOOK_AGAIN;
    kc_leave_split(taker, count);
    if (taker->earlier_tiles < tiles) return KC_LOOK_AGAIN;
    taker->earlier_tiles = 0;
    return KC_NO_TILE_LEFT;
}

/* At a barrier, counts the thread's tiles as finished. Gives true if they were the last. */
KC_INLINE bool kc_report_tiles(kc_taker *taker) {
    kc_schedule *schedule = taker->schedule;
    uint64_t finished = 0;
    for (size_t group = 0; group < schedule->group_count; group++) {
        uint64_t own = taker->of_group[group].unreported;
        uint64_t due = taker->of_group[group].due;
        if (schedule->group_count == 1) finished = own;
        else if (own && kc_shared_add(taker, &schedule->groups[group].finished, own) == due)
            finished += due - taker->of_group[group].due_at_last_barrier;
        taker->of_group[group].unreported = 0;
        taker->of_group[group].due_at_last_barrier = due;
    }
    if (!finished || kc_shared_add(taker, &schedule->finished, finished) != taker->tiles_due) return false;
    for (size_t group = 0; schedule->group_count > 1 && group < schedule->group_count; group++)
        kc_shared_store(taker, &schedule->groups[group].released, taker->tiles_due);
    return true;
}

/* What a thread polls at a barrier, until it reaches `tiles_due`. If the thread that writes a group's copy is set aside,
 * that may come late, or over a newer one. So whoever waits long must also look at the schedule's `finished`. */
KC_INLINE kc_shared *kc_watched_line(kc_taker *taker) {
    kc_schedule *schedule = taker->schedule;
    return schedule->group_count == 1 ? &schedule->finished : &schedule->groups[taker->group].released;
}

#endif
