/* Intel's tile instructions for 8-bit integers. Tiles are named by constants. With KC_MODEL_AMX, software stands in.
 * They are written as assembly, because GCC's intrinsics do not say what memory they touch. */
#ifndef KC_AMX_H
#define KC_AMX_H

#include "kernel.h"

enum { KC_AMX_TILES = 8, KC_AMX_ROWS = 16, KC_AMX_ROW_BYTES = 64 };

typedef struct {
    _Alignas(64) uint8_t palette;
    uint8_t start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} kc_amx_shapes;

#ifdef KC_MODEL_AMX
#include "vector/amx_model.h"
#else

#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>

/* Linux traps the instructions in a process that has not asked for the tiles' state. */
static __attribute__((constructor)) void kc_amx_ask_permission(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA);
}
#endif

KC_INLINE void kc_amx_configure(const kc_amx_shapes *shapes) { __asm__ volatile("ldtilecfg %0" : : "m"(*shapes)); }
KC_INLINE void kc_amx_release(void) { __asm__ volatile("tilerelease"); }
KC_INLINE void kc_amx_zero(int tile) { __asm__ volatile("tilezero %%tmm%c0" : : "i"(tile)); }

KC_INLINE void kc_amx_load(int tile, const void *from, size_t stride) {
    __asm__ volatile("tileloadd (%1,%2,1), %%tmm%c0" : : "i"(tile), "r"(from), "r"(stride) : "memory");
}

KC_INLINE void kc_amx_store(int tile, void *to, size_t stride) {
    __asm__ volatile("tilestored %%tmm%c0, (%1,%2,1)" : : "i"(tile), "r"(to), "r"(stride) : "memory");
}

/* Adds the product of signed bytes. A row of `right` holds 4 consecutive ones of each column. */
KC_INLINE void kc_amx_dot(int sums, int left, int right) {
    __asm__ volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sums), "i"(left), "i"(right));
}

#endif
#endif
