/* The products of training with experts. A tile is some strips of one expert. It gathers the pairs of a row and a slot
 * that chose the expert, so that its weights are decoded once for all of them. */
#include "product/operands.h"
#include "product/product.h"
#include "vector/transpose.h"

/* The maps' scratch sizes count on the first two. Padded rows do not compete for the same sets of a cache. */
enum { BATCH = 192, PADDING = 16, TILES_A_THREAD = 16 };

typedef struct {
    const uint32_t *chosen;
    size_t rows, slots, experts;
} routing;

/* Up to BATCH pairs of one expert. */
typedef struct {
    size_t pairs[BATCH], count;
    size_t next; /* where the search for more goes on */
} batch;

static bool refill(batch *batch, routing routing, size_t expert) {
    for (batch->count = 0; batch->next < routing.rows * routing.slots && batch->count < BATCH; batch->next++)
        if (routing.chosen[batch->next] == expert) batch->pairs[batch->count++] = batch->next;
    return batch->count;
}

/* A run of `size` for each pair: its slot's part of a row of `width`, or all of that if the slots share it. */
static void gather(float *to, size_t stride, const float *from, size_t width, size_t size, size_t slots,
                   const batch *batch) {
    for (size_t i = 0; i < batch->count; i++)
        memcpy(to + i * stride, from + batch->pairs[i] / (width == size ? slots : 1) * size, size * sizeof *to);
}

static void round_in_place(float *rows, size_t stride, size_t count, size_t size) {
    for (float *row = rows; row < rows + count * stride; row += stride) kc_bf16_row(kc_has_bf16_dot(), row, row, size);
}

/* Into how many tiles the `columns` of each expert's result are cut. */
static size_t pieces_of(routing routing, size_t columns, const kc_work *work) {
    return kc_min(kc_ceil_div(columns, KC_STRIP), kc_ceil_div(TILES_A_THREAD * kc_threads(work), routing.experts));
}

static size_t piece_start(size_t piece, size_t pieces, size_t columns) {
    return kc_min(columns, kc_ceil_div(columns, KC_STRIP) * piece / pieces * KC_STRIP);
}

static kc_matrix expert_of(kc_matrix first, size_t expert) {
    size_t bytes = first.lines * first.length * sizeof(float);
    if (first.layout == KC_FLOAT_PANELS) bytes = first.lines * first.length * kc_float_bytes(first.type);
    if (first.layout == KC_QUANTIZED_PANELS) bytes = first.lines / KC_PANEL * kc_panel_bytes(first.format, first.length);
    first.data = (const uint8_t *)first.data + expert * bytes;
    return first;
}

/* `forward` multiplies rows of inputs; otherwise they are rows of the gradient of the outputs. */
static void times_experts(bool forward, bool rounds, float *out, const float *left, size_t width, routing routing,
                          kc_matrix first_expert, float *scratch, kc_work *work) {
    size_t size = forward ? first_expert.length : first_expert.lines;
    size_t columns = forward ? first_expert.lines : first_expert.length;
    size_t stride = kc_round_up(size, PADDING) + PADDING;
    size_t pieces = pieces_of(routing, columns, work);
    float *gathered = scratch + KC_BLOCK_DEPTH * KC_STRIP, *results = gathered + BATCH * stride;
    KC_FOR_TILES(tile, work, routing.experts * pieces) {
        size_t expert = tile / pieces;
        size_t first = piece_start(tile % pieces, pieces, columns), end = piece_start(tile % pieces + 1, pieces, columns);
        for (batch batch = {.next = 0}; refill(&batch, routing, expert);) {
            gather(gathered, stride, left, width, size, routing.slots, &batch);
            if (rounds) round_in_place(gathered, stride, batch.count, size);
            kc_whole_product product = {results, gathered, stride, batch.count, expert_of(first_expert, expert), forward,
                                        .rounds = rounds};
            kc_product_columns(&product, first, end, scratch);
            for (size_t i = 0; i < batch.count; i++)
                memcpy(out + batch.pairs[i] * columns + first, results + i * columns + first, (end - first) * sizeof *out);
        }
    }
}

#define SIZES size_t rows, size_t width, size_t slots, size_t experts, size_t columns, size_t depth
#define ROUTING ((routing){chosen, rows, slots, experts})

/* The parameters after `matrix` are the interface's. */
#define PROVIDER(name, forward, matrix, ...)                                                                    \
    void name(__VA_ARGS__, kc_operands operands, void *scratch, kc_work *work) {                                \
        times_experts(forward, operands == KC_BF16_OPERANDS, out, left, width, ROUTING, matrix, scratch, work); \
    }

PROVIDER(kc_expert_linear_variable, true, KC_VARIABLE_MATRIX,
         float *out, const float *left, const float *weights, const uint32_t *chosen, SIZES)
PROVIDER(kc_expert_linear_widened, true, KC_WIDENED_MATRIX,
         float *out, const void *left, const void *weights, const uint32_t *chosen, SIZES, kc_float_type type)
PROVIDER(kc_expert_linear_decoded, true, KC_DECODED_MATRIX,
         float *out, const float *left, const void *weights, const uint32_t *chosen, SIZES, kc_format format)

PROVIDER(kc_expert_linear_gradient_variable, false, KC_VARIABLE_MATRIX,
         float *out, const float *left, const float *weights, const uint32_t *chosen, SIZES)
PROVIDER(kc_expert_linear_gradient_widened, false, KC_WIDENED_MATRIX,
         float *out, const float *left, const void *weights, const uint32_t *chosen, SIZES, kc_float_type type)
PROVIDER(kc_expert_linear_gradient_decoded, false, KC_DECODED_MATRIX,
         float *out, const float *left, const void *weights, const uint32_t *chosen, SIZES, kc_format format)

void kc_add_expert_weights_gradient(float *sum, const float *dy, const float *x, const uint32_t *chosen, SIZES,
                                    kc_operands operands, void *scratch, kc_work *work) {
    bool rounds = operands == KC_BF16_OPERANDS;
    size_t pieces = pieces_of(ROUTING, depth, work), stride = BATCH + PADDING;
    float *turned = (float *)scratch + KC_BLOCK_DEPTH * KC_STRIP;
    float *inputs = turned + columns * stride, *outputs = inputs + BATCH * depth;
    KC_FOR_TILES(tile, work, experts * pieces) {
        size_t expert = tile / pieces;
        size_t first = piece_start(tile % pieces, pieces, depth), end = piece_start(tile % pieces + 1, pieces, depth);
        kc_whole_product product = {sum + expert * columns * depth, turned, stride, columns, .adds = true, .rounds = rounds};
        for (batch batch = {.next = 0}; refill(&batch, ROUTING, expert); product.continues = true) {
            gather(inputs, depth, x, width, depth, slots, &batch);
            gather(outputs, columns, dy, slots * columns, columns, slots, &batch);
            kc_transpose(turned, stride, outputs, columns, batch.count, columns);
            if (rounds) round_in_place(turned, stride, columns, batch.count);
            product.right = (kc_matrix){inputs, batch.count, depth, .layout = KC_PLAIN_ROWS};
            kc_product_columns(&product, first, end, scratch);
        }
    }
}
