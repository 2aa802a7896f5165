/* What the right operand of a small product may be made of, and how each kind is multiplied.
 *
 * The left operand and the sums are 32-bit words: floats, or integers that travel as `vf`. Where an element is several
 * numbers, they are consecutive along the depth. */
#ifndef KC_ELEMENTS_H
#define KC_ELEMENTS_H

#include "layout/weights.h"
#include "vector/bf16.h"

/* A kc_float_type or one of the following, perhaps with a flag. It is always a constant. */
typedef int kc_element;

enum {
    KC_BF16_PAIRS = KC_BF16 + 1,
    KC_I16_PAIRS,
    KC_BYTES_BY_SIGNED,   /* four codes, each plus 128, for signed bytes on the left */
    KC_BYTES_BY_UNSIGNED, /* the same, for unsigned bytes */

    KC_ROUNDED = 8, /* floats that are rounded to BF16 as they are read */
    KC_PAIRED = 16, /* and, once widened, put in pairs */
    KC_WIDENED = 32 /* elements that need no work as they are read */
};

KC_INLINE int kc_kind(kc_element element) { return element % KC_ROUNDED; }
KC_INLINE bool kc_is_bytes(kc_element element) { return kc_kind(element) >= KC_BYTES_BY_SIGNED; }

/* Integers lie in panels of 16 columns, but for widened bytes. */
KC_INLINE bool kc_in_panels(kc_element element) { return kc_kind(element) >= KC_I16_PAIRS && !(element & KC_WIDENED); }

KC_INLINE size_t kc_element_bytes(kc_element element) {
    return kc_kind(element) == KC_F16 || kc_kind(element) == KC_BF16 ? 2 : 4;
}

/* How many words on the left meet one element. Where a dot product of bytes could saturate, they go as halves. */
KC_INLINE int kc_parts(kc_element element) { return kc_is_bytes(element) && KC_DOT_IS_16_BIT ? 2 : 1; }

KC_INLINE bool kc_takes_halves(kc_element element) { return kc_kind(element) == KC_I16_PAIRS || kc_parts(element) == 2; }

/* What a code of zero counts as in the product. Its share is taken off with the sum of the left operand. */
KC_INLINE int kc_zero_code(kc_element element) {
    if (!kc_is_bytes(element)) return 0;
    if (KC_DOT_IS_16_BIT) return 128;
    return kc_kind(element) == KC_BYTES_BY_SIGNED ? KC_WIDE_ZERO : 128 - KC_WIDE_ZERO;
}

/* What kc_load_part makes of it, and then any pairing. */
KC_INLINE kc_element kc_widened_element(kc_element element) {
    if (element & KC_PAIRED) return KC_BF16_PAIRS;
    if (kc_kind(element) <= KC_BF16) return KC_F32;
    return kc_takes_halves(element) ? KC_I16_PAIRS : element | KC_WIDENED;
}

KC_INLINE vf kc_load_part(kc_element element, const void *from, int part) {
    if (kc_kind(element) <= KC_BF16) {
        vf floats = kc_load_floats((kc_float_type)kc_kind(element), from);
        if (!(element & KC_ROUNDED)) return floats;
        return kc_kind(element) == KC_BF16 ? kc_bf16_flushed(floats) : kc_bf16_rounded(floats);
    }
    vi words = i_load(from);
    if (kc_parts(element) == 2) return f_from_bits(i_halves(words, 2 * part, 2 * part + 1, 0));
    bool makes_signed = kc_is_bytes(element) && !kc_zero_code(element) && !(element & KC_WIDENED);
    return f_from_bits(makes_signed ? i_xor(words, i_splat((int32_t)0x80808080u)) : words);
}

KC_INLINE vf kc_multiply_add(kc_element element, vf a, vf b, vf sum) {
    if (kc_kind(element) <= KC_BF16) return f_fma(a, b, sum);
    if (element == KC_BF16_PAIRS) return kc_bf16_dot(sum, a, b);
    if (kc_takes_halves(element)) return f_from_bits(i_dot_halves(f_bits(sum), f_bits(a), f_bits(b)));
    if (kc_kind(element) == KC_BYTES_BY_SIGNED) return f_from_bits(i_dot_wide(f_bits(sum), f_bits(b), f_bits(a)));
#ifdef KC_TARGET_NEON
    return f_from_bits(i_dot_unsigned(f_bits(sum), f_bits(a), f_bits(b)));
#else
    return f_from_bits(i_dot_wide(f_bits(sum), f_bits(a), f_bits(b)));
#endif
}

/* One word on the left times some vectors. */
KC_INLINE void kc_multiply_add_each(kc_element element, int vectors, vf a, const vf *b, vf *sums) {
    int done = 0;
#if KC_DOT_IS_16_BIT
    KC_UNROLL for (int v = 0; v + 1 < vectors; v += 2) {
        if (!kc_takes_halves(element)) break;
        vi first = f_bits(sums[v]), second = f_bits(sums[v + 1]);
        i_dot_halves_twice(&first, &second, f_bits(a), f_bits(b[v]), f_bits(b[v + 1]));
        sums[v] = f_from_bits(first), sums[v + 1] = f_from_bits(second);
        done = v + 2;
    }
#endif
    KC_UNROLL for (int v = 0; v < vectors; v++)
        if (v >= done) sums[v] = kc_multiply_add(element, a, b[v], sums[v]);
}

#endif
