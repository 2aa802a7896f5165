/* What attention to a cache of integers does between its two products.
 * Both products are exact, so keys that a query does not see can be given a weight of zero. */
#ifndef KC_ATTENTION_INTEGER_H
#define KC_ATTENTION_INTEGER_H

#include "attention/queries.h"
#include "attention/softmax.h"
#include "kv_append/codes.h"

KC_INLINE kc_element kc_key_element(kc_kv_type type) {
    if (kc_holds_floats(type)) return type == KC_KV_F16 ? KC_F16 : KC_F32;
    return type == KC_KV_I16 ? KC_I16_PAIRS : KC_BYTES_BY_SIGNED;
}

KC_INLINE kc_element kc_value_element(kc_kv_type type) {
    return type == KC_KV_Q8 ? KC_BYTES_BY_UNSIGNED : kc_key_element(type);
}

/* Writes the codes of `count` numbers as a left operand, perhaps over them. Gives the sum of the codes. */
KC_INLINE vi store_operand(kc_element element, float *to, const float *from, size_t count, kc_scaling scaling) {
    vi sum = i_splat(0);
    _Pragma("GCC unroll 4") for (size_t at = 0; at < count; at += KC_LANES) {
        vi codes = kc_codes_of(from + at, scaling);
        sum = i_add(sum, codes);
        if (kc_takes_halves(element)) i_store_halves((uint8_t *)to + 2 * at, codes);
        else if (element == KC_BYTES_BY_SIGNED) i_store_bytes((int8_t *)to + at, codes);
        else i_store_bytes((int8_t *)to + at, i_add(i_xor(codes, i_splat(128)), i_splat(-128)));
    }
    return sum;
}

KC_INLINE unscaling unscaling_of(kc_element element, float scale, vi sum) {
    return (unscaling){scale, kc_zero_code(element) ? -kc_zero_code(element) * i_sum(sum) : 0};
}

KC_INLINE void quantize_query(kc_kv_type type, query *to, const float *from, size_t head_size, float scale,
                              float cap) {
    size_t padded = kc_padded_head(head_size);
    kc_scaling scaling = kc_prepare_head(type, KC_KEY, to->words, from, head_size);
    vi sum = store_operand(kc_key_element(type), to->words, to->words, padded, scaling);
    if (type == KC_KV_Q8) scale /= (float)kc_rotation_size(padded);
    to->unscaling = unscaling_of(kc_key_element(type), (scaling.scale == 0 ? 1 : scaling.scale) * scale, sum);
    to->is_capped = cap != 0;
    if (!to->is_capped) return;
    to->to_cap = to->unscaling.scale / cap;
    to->unscaling.scale = cap;
}

/* 2^(x * factor) for x <= 0, and zero below 2^-80. It is as close as a weight's code can tell, and its chain of operations
 * is half as long as kc_exp's. */
KC_INLINE vf weight_of(vf x, vf factor) {
    const vf rounder = f_splat(0x1.8p23f);
    vf shifted = f_fma(x, factor, rounder), r = f_fma(x, factor, f_sub(rounder, shifted)), square = f_mul(r, r);
    vf high = f_fma(square, f_splat(0.009582853f), f_fma(r, f_splat(0.055906426f), f_splat(0.24024099f)));
    vf series = f_fma(square, high, f_fma(r, f_splat(0.6931242f), f_splat(1)));
    vf power = f_from_bits(i_add(i_shift_left(f_bits(shifted), 23), f_bits(f_splat(1))));
    return f_if_less(shifted, f_splat(0x1.8p23f - 80), f_splat(0), f_mul(series, power));
}

/* Gives the dot products the scales of their keys, puts them in the order of the view, and finds the largest. */
KC_INLINE float scale_scores(kc_kv_type type, bool is_whole, float *scores, const query *query, kc_kv_head head,
                             view view) {
    size_t padded = kc_round_up(view.end, 16);
    unscaling own = query->unscaling;
    vf most = f_splat(-__builtin_inff());
    for (size_t first = 0; first < padded; first += 16)
        KC_UNROLL for (size_t at = first; at < first + 16; at += KC_LANES) {
            vf score = f_mul(to_floats(kc_key_element(type), scores + at, own), f_load(head.key_scales + at));
            f_store(scores + at, score);
            most = f_max(most, score);
        }
    if (query->is_capped) squash(scores, padded, query->to_cap);
    else if (is_whole) return f_largest(most);
    to_view(scores, view);
    hide(scores, view.hidden, view.visible);
    return kc_largest(scores, kc_round_up(view.visible, 16));
}

/* Turns those scores into weights, each times the scale of its value. Gives the largest. */
KC_INLINE vi weigh_scores(bool is_whole, float *scores, float most, float scale, kc_kv_head head, view view,
                          partial *result) {
    _Alignas(64) float in_view[KC_KV_CHUNK];
    const float *value_scales = head.value_scales;
    if (view.path) to_view(memcpy(in_view, value_scales, sizeof in_view), view), value_scales = in_view;
    vf factor = f_splat(scale * 0x1.715476p0f);
    kc_row_sum total = kc_row_sum_start();
    vi largest = i_splat(0);
    for (size_t first = 0; first < view.visible; first += KC_SUM_LANES)
        KC_UNROLL for (size_t i = 0; i < KC_SUM_VECTORS; i++) {
            size_t at = first + i * KC_LANES;
            vf weights = weight_of(f_sub(f_load(scores + at), f_splat(most)), factor);
            vf scaled = f_mul(weights, f_load(value_scales + at));
            if (!is_whole) scaled = f_if_less(f_splat(0), weights, scaled, f_splat(0));
            f_store(scores + at, scaled);
            total.part[i] = f_add(total.part[i], weights);
            largest = i_max(largest, kc_magnitude_bits(scaled));
        }
    result->largest = most * scale;
    result->total = kc_row_sum_finish(total);
    to_cache(scores, view);
    return largest;
}

/* At 16 bits the codes of a chunk's weights sum to about 130,000 at most, so that with values of 14 they fit in 32. */
KC_INLINE kc_scaling scale_weights(kc_kv_type type, const float *weights, size_t count, vi largest) {
    kc_scaling scaling = kc_scaling_to(type == KC_KV_Q8 ? 255 : 32767, largest);
    if (type == KC_KV_Q8) return scaling;
    vi sums = i_splat(0);
    _Pragma("GCC unroll 4") for (size_t at = 0; at < count; at += KC_LANES)
        sums = i_add(sums, kc_codes_of(weights + at, scaling));
    int32_t sum = i_sum(sums);
    return sum > 130000 ? kc_scaling_by(scaling.inverse * (129900 / (float)sum)) : scaling;
}

/* Turns the dot products of up to QUERIES queries into the left operand for the values, with `padded` keys each.
 * With `is_whole` they see all of the chunk, and need no views.
 * Each loop goes over all the queries, so that one's divisions run during the next one's work. */
KC_INLINE void weigh_and_quantize(kc_kv_type type, bool is_whole, float scores[][KC_KV_CHUNK], const query *queries,
                                  kc_kv_head head, const view *views, size_t count, size_t padded, partial *results,
                                  size_t head_size, size_t value_size) {
    const view whole = {.visible = KC_KV_CHUNK, .end = KC_KV_CHUNK};
    float most[QUERIES];
    vi largest[QUERIES];
    kc_scaling scalings[QUERIES];
    for (size_t i = 0; i < count; i++) {
        const query *own = query_at(queries, i, head_size);
        most[i] = scale_scores(type, is_whole, scores[i], own, head, is_whole ? whole : views[i]);
    }
    for (size_t i = 0; i < count; i++) {
        view seen = is_whole ? whole : views[i];
        float scale = query_at(queries, i, head_size)->unscaling.scale;
        largest[i] = weigh_scores(is_whole, scores[i], most[i], scale, head, seen, partial_at(results, i, value_size));
        for (size_t at = kc_round_up(seen.end, 16); at < padded; at += KC_LANES) f_store(scores[i] + at, f_splat(0));
    }
    for (size_t i = 0; i < count; i++) scalings[i] = scale_weights(type, scores[i], padded, largest[i]);
    for (size_t i = 0; i < count; i++) {
        vi sum = store_operand(kc_value_element(type), scores[i], scores[i], padded, scalings[i]);
        partial_at(results, i, value_size)->unscaling = unscaling_of(kc_value_element(type), scalings[i].scale, sum);
    }
}

#endif
