/* Quantized activations. A record holds 256 elements of one row, and records are ordered [chunk][row], so that a
 * matrix product reads the rows of one chunk sequentially. */
#ifndef KC_ACTIVATIONS_H
#define KC_ACTIVATIONS_H

#include "kernel.h"

enum { KC_CHUNK = 256, KC_SLAB = 32, KC_SLABS = KC_CHUNK / KC_SLAB, KC_CENTRE = 8 };

typedef enum { KC_Q8X32, KC_Q8X256 } kc_activation_type;

/* A step for each 32 elements. A row's last record may be partly used. */
typedef struct {
    int8_t codes[KC_CHUNK];
    float steps[8];
    int32_t negated_sums[8];
} kc_q8x32;

/* One step for all 256. The sums of the codes come in each form that some weight format needs. */
typedef struct {
    int8_t codes[KC_CHUNK];
    int16_t sums_of_16[16];
    int16_t sums_of_32[8];
    int16_t centring[8]; /* -KC_CENTRE times the sums of 32 */
    float step;
} kc_q8x256;

_Static_assert(sizeof(kc_q8x32) == 320 && sizeof(kc_q8x256) == 324, "the compiler plans with these sizes");

KC_INLINE void kc_copy_slab(kc_q8x32 *to, size_t slab, const kc_q8x32 *from, size_t from_slab) {
    __builtin_memcpy(to->codes + slab * KC_SLAB, from->codes + from_slab * KC_SLAB, KC_SLAB);
    to->steps[slab] = from->steps[from_slab];
    to->negated_sums[slab] = from->negated_sums[from_slab];
}

#endif
