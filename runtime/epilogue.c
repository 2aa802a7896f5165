/* Runs epilogues. Each part of one has a counter of the operands' elements that are written, and the thread that
 * fills it runs the part. That thread has yet to report its tiles, so the next barrier waits for the part too. */
#include "epilogue.h"

#include <stdatomic.h>

#include "internal.h"

static void count_write(kc_work *work, const kc_node *producer, kc_write write);

static size_t rows_of(const kc_work *work, const kc_node *node) {
    return kc_extent_at((kc_extent){node->rows, node->rows_dim}, kc_frame_of(work)->dims);
}

static size_t call_of(const kc_work *work, const kc_node *node) { return (size_t)(node - kc_plan_of(work)->nodes); }

static void run_block(kc_work *work, const kc_node *epilogue, kc_block block) {
    kc_relay *relay = kc_relay_of(work);
    relay->ready = &block;
    kc_plan_of(work)->run_epilogue(work, kc_frame_of(work), call_of(work, epilogue));
    if (relay->producer) kc_call(work, relay->producer->provider);
    relay->ready = NULL;
}

static void run_parts(kc_work *work, const kc_node *epilogue, size_t first, size_t end) {
    if (first == end) return;
    kc_pool_note(kc_pool_of(work), KC_EPILOGUE_STARTS, call_of(work, epilogue));
    run_block(work, epilogue, (kc_block){0, SIZE_MAX, first, end});
    kc_pool_note(kc_pool_of(work), KC_EPILOGUE_ENDS, 0);
    count_write(work, epilogue, (kc_write){rows_of(work, epilogue), first, end});
}

/* Whether `written` more elements make all that are `due`. The counter is then left at zero for its next use. */
static bool fills(kc_counter *counter, size_t written, size_t due) {
    if (written == due) return true;
    if (atomic_fetch_add_explicit(&counter->elements, written, memory_order_acq_rel) + written != due) return false;
    atomic_store_explicit(&counter->elements, 0, memory_order_relaxed);
    return true;
}

static void count_for(kc_work *work, const kc_node *epilogue, kc_write write) {
    const kc_frame *frame = kc_frame_of(work);
    kc_counter *counters = frame->counters + epilogue->first_counter;
    size_t width = epilogue->width;
    size_t due = kc_extent_at((kc_extent){epilogue->awaited, epilogue->awaited_dim}, frame->dims);
    if (epilogue->part == width) {
        if (fills(counters, write.rows * (write.end - write.first), due)) run_parts(work, epilogue, 0, width);
        return;
    }
    size_t due_per_column = due / width;
    size_t ready_first = 0, ready_end = 0;
    for (size_t at = write.first, count; at < write.end; at += count) {
        size_t column = at % width, part = column / epilogue->part;
        size_t first = part * epilogue->part, end = kc_min(width, first + epilogue->part);
        count = kc_min(write.end - at, end - column);
        if (!fills(&counters[part], write.rows * count, due_per_column * (end - first))) continue;
        if (first != ready_end) {
            run_parts(work, epilogue, ready_first, ready_end);
            ready_first = first;
        }
        ready_end = end;
    }
    run_parts(work, epilogue, ready_first, ready_end);
}

/* One thread would take too long over several whole rows. */
static size_t shared_rows(const kc_work *work, const kc_node *node) {
    return node->by_rows && rows_of(work, node) > 1 ? rows_of(work, node) : 0;
}

static void count_write(kc_work *work, const kc_node *producer, kc_write write) {
    const kc_plan *plan = kc_plan_of(work);
    for (size_t i = 0; write.rows && i < producer->epilogue_count; i++) {
        const kc_node *epilogue = &plan->nodes[plan->epilogues[producer->first_epilogue + i]];
        if (!shared_rows(work, epilogue)) count_for(work, epilogue, write);
    }
}

static void count_writes(kc_work *work) {
    kc_relay *relay = kc_relay_of(work);
    for (size_t i = 0; i < relay->write_count; i++) count_write(work, relay->producer, relay->writes[i]);
    relay->write_count = 0;
}

void kc_wrote(kc_work *work, size_t rows, size_t first, size_t end) {
    kc_relay *relay = kc_relay_of(work);
    if (!relay->producer) return;
    for (kc_write *write = relay->writes; write < relay->writes + relay->write_count; write++) {
        if (write->rows != rows || (write->end != first && write->first != end)) continue;
        *write = (kc_write){rows, kc_min(write->first, first), kc_max(write->end, end)};
        return;
    }
    if (relay->write_count == KC_MOST_WRITES) count_writes(work);
    relay->writes[relay->write_count++] = (kc_write){rows, first, end};
}

void kc_begin_producer(kc_work *work, size_t producer) { kc_relay_of(work)->producer = &kc_plan_of(work)->nodes[producer]; }

void kc_end_producer(kc_work *work) {
    count_writes(work);
    kc_relay_of(work)->producer = NULL;
}

void kc_share_rows(kc_work *work, size_t first_call, size_t last_call) {
    const kc_node *first = &kc_plan_of(work)->nodes[first_call], *last = &kc_plan_of(work)->nodes[last_call];
    size_t rows = 0;
    for (const kc_node *node = first; node <= last; node++) rows = kc_max(rows, shared_rows(work, node));
    if (!rows) return;
    kc_finish_tiles(kc_wait(work));
    KC_FOR_TILES(row, work, rows)
        for (const kc_node *node = first; node <= last; node++)
            if (row < shared_rows(work, node)) run_block(work, node, (kc_block){row, row + 1, 0, node->width});
}

/* Each loop of the kernel gets the block once. */
static bool take_ready(kc_relay *relay, const kc_grid *grid, kc_block *block) {
    *block = *relay->ready;
    block->end_row = kc_min(block->end_row, grid->rows);
    return relay->holds_ready = !relay->holds_ready;
}

bool kc_take_block(kc_work *work, const kc_grid *grid, kc_block *block) {
    kc_relay *relay = kc_relay_of(work);
    if (relay->ready) return take_ready(relay, grid, block);

    size_t columns = kc_round_up(grid->size, grid->unit);
    size_t pieces = kc_ceil_div(grid->width, columns);
    size_t rows = pieces == 1 ? kc_ceil_div(grid->size, grid->width) : 1;
    size_t tile;
    if (!kc_take(work, kc_ceil_div(grid->rows, rows) * pieces, &tile)) return false;
    size_t row = tile / pieces * rows, first = tile % pieces * columns;
    *block = (kc_block){row, kc_min(grid->rows, row + rows), first, kc_min(grid->width, first + columns)};

    /* Early, but a write is not counted before the kernel comes back for more. A grid of whole rows may have any width. */
    if (relay->producer) kc_wrote(work, block->end_row - row, first, pieces == 1 ? relay->producer->width : block->end);
    return true;
}
