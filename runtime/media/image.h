/* From an image's pixels to the patches that its encoder takes. */
#ifndef KC_IMAGE_H
#define KC_IMAGE_H

#include <stdbool.h>

#include "kerncast.h"

enum { KC_MAX_RESIZES = 4, KC_MAX_SIDE = 1 << 17 };

typedef enum { KC_BILINEAR, KC_BICUBIC, KC_LANCZOS } kc_filter;

/* What the circuit has declared with vision(). */
typedef struct {
    void (*size)(double width, double height, double sizes[][2]);
    size_t resizes;
    kc_filter filter;
    size_t tile, most_tiles; /* along a side */
    size_t patch, merge, most_patches;
    size_t window; /* in squares along a side, or 0 for none */
    bool channels_last;
} kc_vision;

/* Defined by the generated code. */
KC_API const kc_vision *kc_compiled_vision(void);

/* Rows of red, green and blue bytes, with no gaps. */
typedef struct {
    const uint8_t *rgb;
    size_t width, height;
} kc_pixels;

/* The tiles come first, row by row, and the whole image last. All have one size. */
typedef struct {
    size_t tiles_down, tiles_across, views;
    size_t width, height;
} kc_views;

KC_API kc_status kc_plan_views(const kc_vision *vision, size_t width, size_t height, kc_views *views);
/* Writes 3 * width * height bytes for each view. It allocates room for the resized images meanwhile. */
KC_API kc_status kc_cut_views(const kc_vision *vision, const kc_pixels *image, uint8_t *patches);

/* The indices that the encoder takes beside the patches of a view. */
typedef struct {
    uint32_t *y, *x, *in_window; /* for each patch */
    uint32_t *squares;           /* for each row of the prompt, which square of the patches it is made from */
} kc_places;

/* For a view of `down` by `across` squares. */
KC_API void kc_place_patches(const kc_vision *vision, size_t down, size_t across, const kc_places *places);

/* Gives a new image to free(), or NULL. */
uint8_t *kc_resize(kc_pixels image, size_t width, size_t height, kc_filter filter);

#endif
