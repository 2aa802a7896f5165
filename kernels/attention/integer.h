/* What attention to a cache of integers does between its two products, and after them.
 * Both products are exact, so keys that a query does not see can be given a weight of zero. */
#ifndef KC_ATTENTION_INTEGER_H
#define KC_ATTENTION_INTEGER_H

#include "attention/queries.h"
#include "attention/softmax.h"
#include "kv_append/codes.h"

KC_INLINE kc_element kc_key_element(kc_kv_type type) {
    return type == KC_KV_F16 ? (kc_element)KC_F16 : type == KC_KV_I16 ? KC_I16_PAIRS : KC_BYTES_BY_SIGNED;
}

KC_INLINE kc_element kc_value_element(kc_kv_type type) {
    return type == KC_KV_Q8 ? KC_BYTES_BY_UNSIGNED : kc_key_element(type);
}

/* Writes the codes of `count` numbers as a left operand, perhaps over them. Gives the sum of the codes. */
KC_INLINE vi store_operand(kc_element element, float *to, const float *from, size_t count, kc_scaling scaling) {
    vi sum = i_splat(0);
    for (size_t at = 0; at < count; at += KC_LANES) {
        vi codes = kc_codes_of(from + at, scaling);
        sum = i_add(sum, codes);
        if (kc_widened_element(element) == KC_I16_PAIRS) i_store_halves((uint8_t *)to + 2 * at, codes);
        else if (element == KC_BYTES_BY_SIGNED) i_store_bytes((int8_t *)to + at, codes);
        else i_store_bytes((int8_t *)to + at, i_add(i_xor(codes, i_splat(128)), i_splat(-128)));
    }
    return sum;
}

KC_INLINE unscaling unscaling_of(kc_element element, float scale, vi sum) {
    return (unscaling){scale, kc_zero_code(element) ? -kc_zero_code(element) * i_sum(sum) : 0};
}

KC_INLINE vf to_floats(kc_element element, const float *sums, unscaling unscaling) {
    return f_from_int(kc_zero_code(element) ? i_add(i_load(sums), i_splat(unscaling.offset)) : i_load(sums));
}

KC_INLINE void quantize_query(kc_kv_type type, query *to, const float *from, size_t head_size, float scale) {
    size_t padded = kc_padded_head(head_size);
    kc_scaling scaling = kc_prepare_head(type, false, to->words, from, head_size);
    vi sum = store_operand(kc_key_element(type), to->words, to->words, padded, scaling);
    if (type == KC_KV_Q8) scale /= (float)kc_rotation_size(padded);
    to->unscaling = unscaling_of(kc_key_element(type), scaling.scale * scale, sum);
}

/* Turns one query's dot products into the weights of the keys, each times the scale of its value. Gives the largest. */
KC_INLINE vi weigh_codes(kc_kv_type type, float *scores, unscaling query, kc_kv_head head, view view, partial *result) {
    size_t padded = kc_round_up(view.end, 16);
    for (size_t at = 0; at < padded; at += KC_LANES) {
        vf score = f_mul(to_floats(kc_key_element(type), scores + at, query), f_load(head.key_scales + at));
        f_store(scores + at, f_mul(score, f_splat(query.scale)));
    }
    to_view(scores, view);
    weigh(scores, view.hidden, view.visible, 1, result);
    to_cache(scores, view);
    bool sees_all = !view.hidden && view.visible == KC_KV_CHUNK;
    vi largest = i_splat(0);
    for (size_t at = 0; at < padded; at += KC_LANES) {
        vf weights = f_load(scores + at), scaled = f_mul(weights, f_load(head.value_scales + at));
        if (!sees_all) scaled = f_if_less(f_splat(0), weights, scaled, f_splat(0));
        f_store(scores + at, scaled);
        largest = i_max(largest, kc_magnitude_bits(scaled));
    }
    return largest;
}

/* At 16 bits the codes of a chunk's weights sum to about 130,000 at most, so that with values of 14 they fit in 32. */
KC_INLINE kc_scaling scale_weights(kc_kv_type type, const float *weights, size_t count, vi largest) {
    kc_scaling scaling = kc_scaling_to(type == KC_KV_Q8 ? 255 : 32767, largest);
    if (type == KC_KV_Q8) return scaling;
    vi sums = i_splat(0);
    for (size_t at = 0; at < count; at += KC_LANES) sums = i_add(sums, kc_codes_of(weights + at, scaling));
    int32_t sum = i_sum(sums);
    return sum > 130000 ? kc_scaling_by(scaling.inverse * (129900 / (float)sum)) : scaling;
}

/* Turns the dot products of up to QUERIES queries into the left operand for the values, with `padded` keys each.
 * Each loop goes over all the queries, so that one's divisions run during the next one's work. */
KC_INLINE void weigh_and_quantize(kc_kv_type type, float scores[][KC_KV_CHUNK], const query *queries, kc_kv_head head,
                                  const view *views, size_t count, size_t padded, partial *results, size_t head_size) {
    vi largest[QUERIES];
    kc_scaling scalings[QUERIES];
    for (size_t i = 0; i < count; i++) {
        unscaling own = query_at(queries, i, head_size)->unscaling;
        view seen = views ? views[i] : (view){.visible = KC_KV_CHUNK, .end = KC_KV_CHUNK};
        largest[i] = weigh_codes(type, scores[i], own, head, seen, partial_at(results, i, head_size));
        for (size_t at = kc_round_up(seen.end, 16); at < padded; at += KC_LANES) f_store(scores[i] + at, f_splat(0));
    }
    for (size_t i = 0; i < count; i++) scalings[i] = scale_weights(type, scores[i], padded, largest[i]);
    for (size_t i = 0; i < count; i++) {
        vi sum = store_operand(kc_value_element(type), scores[i], scores[i], padded, scalings[i]);
        partial_at(results, i, head_size)->unscaling = unscaling_of(kc_value_element(type), scalings[i].scale, sum);
    }
}

/* Turns the exact sums of the values into floats. */
KC_INLINE void unscale(kc_kv_type type, partial *result, size_t head_size) {
    unscaling own = result->unscaling;
    for (size_t at = 0; at < kc_padded_head(head_size); at += KC_LANES) {
        vf sums = to_floats(kc_value_element(type), result->weighted + at, own);
        f_store(result->weighted + at, f_mul(sums, f_splat(own.scale)));
    }
}

#endif
