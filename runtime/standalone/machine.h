/* What the library asks of the machine: an instruction set, a number of threads, and intact files. */
#ifndef KC_MACHINE_H
#define KC_MACHINE_H

#include "media/image.h"
#include "media/speech.h"
#include "model.h"

/* The code that is compiled once for each instruction set. */
typedef struct {
    const kc_model *(*model)(void);
    kc_status (*sampler_open)(size_t, const uint32_t *, size_t, kc_sampler **);
    void (*sampler_close)(kc_sampler *);
    kc_status (*sample)(kc_sampler *, const kc_sampling *, const float *, const uint32_t *, size_t, uint32_t *);
    /* NULL in a model that takes no images, or no speech. */
    const kc_vision *(*vision)(void);
    const kc_speech *(*speech)(void);
    __typeof__(kc_transcriber_open) *transcriber_open;
    __typeof__(kc_transcriber_close) *transcriber_close;
    __typeof__(kc_transcribe) *transcribe;
} kc_variant;

/* The named one, or the best for NULL. Gives NULL if the build or the CPU lacks it. */
const kc_variant *kc_pick_variant(const char *target);
size_t kc_usable_cores(void);

/* Notices damage and mix-ups. It is no defence against a forger. */
uint64_t kc_checksum(const uint8_t *bytes, size_t count);

#endif
