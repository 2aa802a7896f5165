/* Picks the way of reading memory that suits this CPU. To try another, define KC_READING as its name. */
#ifndef KC_READING_H
#define KC_READING_H

#include "kernel.h"

#if defined(KC_READING)
static kc_reading reading_of_this_cpu(void) { return KC_READING; }
#elif defined(__x86_64__)
#include <cpuid.h>

enum { ZEN_3_AND_4 = 0x19 };

static kc_reading reading_of_this_cpu(void) {
    unsigned a, b, c, d;
    if (!__get_cpuid(0, &a, &b, &c, &d) || b != signature_AMD_ebx) return KC_READ_PAGES;
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX512F)) return KC_READ_STREAMS;
    __cpuid(1, a, b, c, d);
    unsigned family = (a >> 8 & 0xf) + (a >> 20 & 0xff);
    return family == ZEN_3_AND_4 ? KC_READ_UNAIDED : KC_READ_IN_ORDER;
}
#else
static kc_reading reading_of_this_cpu(void) { return KC_READ_PAGES; }
#endif

#endif
