#include "layout/expand.h"
#include "product/product.h"
#include "vector/transpose.h"

enum { LINES_AHEAD = 8 };

/* A piece of a panel is 16 lines side by side, for up to KC_STRIP of their length. */
KC_INLINE void widen_piece(kc_float_type type, float *to, size_t stride, const kc_matrix *matrix, size_t line,
                           size_t at, size_t count) {
    size_t first = (line / KC_FLOAT_PANEL * matrix->length + at) * KC_FLOAT_PANEL + line % KC_FLOAT_PANEL;
    const uint8_t *from = (const uint8_t *)matrix->data + first * kc_float_bytes(type);
    for (size_t i = 0; i < count; i++)
        KC_UNROLL for (size_t lane = 0; lane < KC_PANEL; lane += KC_LANES)
            f_store(to + i * stride + lane,
                    kc_load_floats(type, from + (i * KC_FLOAT_PANEL + lane) * kc_float_bytes(type)));
}

KC_INLINE void decode_slab(int code_bits, float *to, size_t stride, kc_format format, const uint8_t *codes,
                           const kc_factors *factors, size_t slab) {
    for (size_t lane = 0; lane < KC_PANEL; lane += KC_LANES) {
        vf step = f_splat(0), floor = f_splat(0);
        KC_UNROLL for (int group = 0; group < KC_SLAB_GROUPS; group++) {
            if (group % 4 == 0) {
                size_t block = (slab * KC_SLAB + 4 * (size_t)group) >> __builtin_ctz((unsigned)format.step_len);
                size_t run = format.run == KC_SLAB ? slab : 2 * slab + (size_t)group / 4;
                step = f_load(&factors->steps[block][lane]);
                if (format.has_minimum) floor = f_load(&factors->floors[block][lane]);
                if (format.scale_bits) step = f_mul(step, f_from_int(i_load(&factors->scales[run][lane])));
                if (format.scale_bits && format.has_minimum) {
                    vi pair = i_load(&factors->minimum_pairs[run / 2][lane]);
                    floor = f_mul(floor, f_from_int(run % 2 ? i_byte(pair, 2) : i_byte(pair, 0)));
                }
            }
            vi bytes = kc_group(codes + 4 * lane, group, KC_SLAB_GROUPS, code_bits);
            if (format.has_codebook) bytes = i_xor(i_look_up(format.codebook, bytes), i_splat((int32_t)0x80808080));
            vi zero = i_splat((format.has_codebook ? -128 : 0) - format.zero_point);
            KC_UNROLL for (int i = 0; i < 4; i++)
                f_store(to + (size_t)(4 * group + i) * stride + lane,
                        f_sub(f_mul(step, f_from_int(i_add(i_byte(bytes, i), zero))), floor));
        }
    }
}

static void decode_piece(float *to, size_t stride, const kc_matrix *matrix, size_t line, size_t at, size_t count) {
    kc_format format = matrix->format;
    size_t slabs = kc_slabs_in(at / KC_CHUNK, matrix->length);
    const uint8_t *chunk = (const uint8_t *)matrix->data + line / KC_PANEL * kc_panel_bytes(format, matrix->length) +
                           at / KC_CHUNK * kc_chunk_bytes(format, KC_SLABS);
    kc_factors factors;
    kc_read_factors(format, false, chunk, slabs, &factors);
    kc_expanded room;
    const uint8_t *planes = kc_any_code_planes(format, chunk, slabs, &room);
    for (size_t done = 0; done < count; done += KC_SLAB) {
        size_t slab = (at % KC_CHUNK + done) / KC_SLAB;
        const uint8_t *codes = planes + slab * kc_slab_bytes(format);
        KC_UNROLL for (int bits = 1; bits <= 8; bits++)
            if (bits == format.code_bits && bits != 7)
                decode_slab(bits, to + done * stride, stride, format, codes, &factors, slab);
    }
}

static void read_piece(float *to, size_t stride, const kc_matrix *matrix, size_t line, size_t at, size_t count) {
    if (matrix->layout == KC_QUANTIZED_PANELS) decode_piece(to, stride, matrix, line, at, count);
    else if (matrix->type == KC_BF16) widen_piece(KC_BF16, to, stride, matrix, line, at, count);
    else if (matrix->type == KC_F16) widen_piece(KC_F16, to, stride, matrix, line, at, count);
    else widen_piece(KC_F32, to, stride, matrix, line, at, count);
}

KC_INLINE float *place(float *block, size_t column, size_t at, size_t depth) {
    return block + (column / KC_GROUP * depth + at) * KC_GROUP + column % KC_GROUP;
}

/* The matrix's lines become columns. */
static void pack_across(float *block, const kc_matrix *matrix, size_t first, size_t columns, size_t at, size_t depth) {
    if (matrix->layout == KC_PLAIN_ROWS) {
        for (size_t column = 0; column < columns; column += KC_PANEL)
            kc_transpose(place(block, column, 0, depth), KC_GROUP,
                         (const float *)matrix->data + (first + column) * matrix->length + at, matrix->length,
                         kc_min(KC_PANEL, columns - column), depth);
        return;
    }
    for (size_t done = 0; done < depth; done += KC_STRIP)
        for (size_t column = 0; column < columns; column += KC_PANEL)
            read_piece(place(block, column, done, depth), KC_GROUP, matrix, first + column, at + done,
                       kc_min(KC_STRIP, depth - done));
}

/* The matrix's lines become depths. */
static void pack_along(float *block, const kc_matrix *matrix, size_t first, size_t columns, size_t at, size_t depth) {
    if (matrix->layout == KC_PLAIN_ROWS) {
        for (size_t line = 0; line < depth; line++) {
            const float *from = (const float *)matrix->data + (at + line) * matrix->length + first;
            if (columns == KC_STRIP) {
                KC_UNROLL for (size_t column = 0; column < KC_STRIP; column += KC_PANEL)
                    kc_prefetch_near(from, (LINES_AHEAD * matrix->length + column) * sizeof *from);
                KC_UNROLL for (size_t column = 0; column < KC_STRIP; column += KC_LANES)
                    f_store(place(block, column, line, depth), f_load(from + column));
                continue;
            }
            for (size_t column = 0; column < columns; column += KC_LANES)
                f_store(place(block, column, line, depth), f_load_some(from + column, columns - column));
        }
        return;
    }
    for (size_t line = 0; line < depth; line += KC_PANEL) {
        _Alignas(KC_LINE) float piece[KC_STRIP][KC_PANEL];
        read_piece(piece[0], KC_PANEL, matrix, at + line, first, columns);
        for (size_t column = 0; column < columns; column += KC_GROUP)
            kc_transpose(place(block, column, line, depth), KC_GROUP, piece[column], KC_PANEL,
                         kc_min(KC_GROUP, columns - column), kc_min(KC_PANEL, depth - line));
    }
}

void kc_pack_block(float *block, const kc_matrix *right, bool transposes, size_t column, size_t at, size_t depth) {
    size_t columns = kc_min(KC_STRIP, (transposes ? right->lines : right->length) - column);
    if (columns % KC_PANEL)
        memset(place(block, columns - columns % KC_GROUP, 0, depth), 0, depth * KC_GROUP * sizeof *block);
    (transposes ? pack_across : pack_along)(block, right, column, columns, at, depth);
}

void kc_round_block(float *block, size_t columns, size_t depth, bool pairs) {
    float *to = block;
    for (const float *group = block; group < block + kc_round_up(columns, KC_GROUP) * depth; group += KC_GROUP * depth)
        for (size_t line = 0; line < depth; line += pairs ? 2 : 1, to += KC_GROUP)
            KC_UNROLL for (size_t lane = 0; lane < KC_GROUP; lane += KC_LANES) {
                const float *from = group + line * KC_GROUP + lane;
                vf words = kc_bf16_rounded(f_load(from));
                if (pairs)
                    words = kc_bf16_pair(words, line + 1 < depth ? kc_bf16_rounded(f_load(from + KC_GROUP)) : f_splat(0));
                f_store(to + lane, words);
            }
}

kc_region kc_block_source(const kc_matrix *right, bool transposes, size_t column, size_t at, size_t depth) {
    size_t line = transposes ? column : at, lines = kc_min(transposes ? KC_STRIP : depth, right->lines - line);
    size_t first = transposes ? at : column, count = kc_min(transposes ? depth : KC_STRIP, right->length - first);
    size_t together = 1, offset = first * sizeof(float), bytes = count * sizeof(float);
    size_t stride = right->length * sizeof(float);
    if (right->layout == KC_FLOAT_PANELS) {
        size_t across = (together = KC_FLOAT_PANEL) * kc_float_bytes(right->type);
        offset = first * across, bytes = count * across, stride = right->length * across;
    } else if (right->layout == KC_QUANTIZED_PANELS) {
        size_t chunk = kc_chunk_bytes(right->format, KC_SLABS);
        together = KC_PANEL, offset = first / KC_CHUNK * chunk, bytes = kc_ceil_div(count, KC_CHUNK) * chunk;
        stride = kc_panel_bytes(right->format, right->length);
    }
    return (kc_region){(uintptr_t)right->data + line / together * stride + offset, bytes, stride,
                       kc_ceil_div(lines, together)};
}
