#include "machine.h"

#include <stdlib.h>
#include <string.h>
#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#include "topology.h"

typedef struct {
    bool scalar, avx2, avx_vnni, avx512, neon, i8mm;
} abilities;

static bool all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static abilities of_this_cpu(void) {
    abilities can = {.scalar = true};
#if defined(__x86_64__)
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return can;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0)); /* the registers that the system saves */
    if (!all(saved, 0x6) || !__get_cpuid_count(7, 0, &a, &b, &c, &d)) return can;
    can.avx2 = all(b, bit_AVX2);
    can.avx512 = can.avx2 && all(saved, 0xe0) && all(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL) &&
                 all(c, bit_AVX512VNNI);
    can.avx_vnni = can.avx2 && a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && all(a, 1u << 4);
#elif defined(__aarch64__) && defined(__linux__)
    can.neon = all((unsigned)getauxval(AT_HWCAP), HWCAP_ASIMDDP);
    can.i8mm = can.neon && all((unsigned)getauxval(AT_HWCAP2), 1u << 13);
#elif defined(__aarch64__) && defined(__APPLE__)
    unsigned answer = 0;
    size_t size = sizeof answer;
    can.neon = true;
    can.i8mm = !sysctlbyname("hw.optional.arm.FEAT_I8MM", &answer, &size, NULL, 0) && all(answer, 1);
#else
    (void)all;
#endif
    return can;
}

/* The Makefile defines KC_EACH_TARGET as X(scalar) X(avx2) and so on, with the fastest last. */
#define X(name) const kc_variant *kcm_kc_this_variant_##name(void);
KC_EACH_TARGET
#undef X

const kc_variant *kc_pick_variant(const char *target) {
    const kc_variant *best = NULL;
    abilities can = of_this_cpu();
#define X(name) \
    if (can.name && (!target || !strcmp(target, #name))) best = kcm_kc_this_variant_##name();
    KC_EACH_TARGET
    return best;
}

size_t kc_usable_cores(void) {
    kc_topology *topology = kc_own_topology();
    size_t threads = topology ? kc_default_threads(topology, 1) : 1;
    free(topology);
    return threads;
}

static uint64_t mix(uint64_t state, uint64_t word) {
    state = (state ^ word) * 0x9e3779b97f4a7c15u;
    return state << 29 | state >> 35;
}

/* Four words at a time, the last padded with zeros. Each step is one to one, so one changed word always shows. */
uint64_t kc_checksum(const uint8_t *bytes, size_t count) {
    uint64_t lanes[4] = {1, 2, 3, 4};
    for (size_t at = 0; at < count; at += sizeof lanes) {
        uint64_t words[4] = {0};
        if (count - at >= sizeof words) memcpy(words, bytes + at, sizeof words);
        else memcpy(words, bytes + at, count - at);
        for (int i = 0; i < 4; i++) lanes[i] = mix(lanes[i], words[i]);
    }
    return mix(mix(mix(mix(0, lanes[0]), lanes[1]), lanes[2]), lanes[3]);
}
