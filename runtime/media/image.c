/* Sizes an image as its circuit says, and cuts it into views and patches. */
#include "media/image.h"

#include <stdlib.h>

#include "kernel.h"

static bool is_side(double side) { return side >= 1 && side <= KC_MAX_SIDE && side == (double)(size_t)side; }

static kc_status plan(const kc_vision *vision, size_t width, size_t height, double sizes[][2], kc_views *views) {
    if (!is_side((double)width) || !is_side((double)height)) return KC_BAD_ARGUMENT;
    vision->size((double)width, (double)height, sizes);
    for (size_t i = 0; i < vision->resizes; i++) {
        if (!is_side(sizes[i][0]) || !is_side(sizes[i][1])) return KC_BAD_ARGUMENT;
        width = (size_t)sizes[i][0], height = (size_t)sizes[i][1];
    }
    size_t tile = vision->tile, unit = vision->patch * vision->merge;
    *views = (kc_views){0, 0, 1, width, height};
    if (tile && kc_max(width, height) > tile) {
        if (width % tile || height % tile || kc_max(width, height) / tile > vision->most_tiles) return KC_BAD_ARGUMENT;
        *views = (kc_views){height / tile, width / tile, height / tile * (width / tile) + 1, tile, tile};
    }
    /* As a convolution does, this leaves out the edge of a tile that is no whole number of patches. */
    if (tile && views->width == tile && views->height == tile) views->width = views->height = tile - tile % vision->patch;
    size_t patches = views->width / vision->patch * (views->height / vision->patch);
    return views->width % unit || views->height % unit || patches > vision->most_patches ? KC_BAD_ARGUMENT : KC_OK;
}

kc_status kc_plan_views(const kc_vision *vision, size_t width, size_t height, kc_views *views) {
    double sizes[KC_MAX_RESIZES][2];
    return plan(vision, width, height, sizes, views);
}

typedef struct {
    size_t y, x, in_window;
} place;

/* Windows go row by row, and so do the squares in each, and the patches in each of those. The last windows may be short. */
static place place_of(const kc_vision *vision, size_t down, size_t across, size_t patch) {
    size_t merge = vision->merge, side = vision->window ? vision->window : kc_max(down, across);
    size_t square = patch / (merge * merge);
    size_t in_square = patch % (merge * merge);
    size_t top = square / (side * across) * side;
    size_t high = kc_min(side, down - top);
    size_t left = (square - top * across) / (high * side) * side;
    size_t wide = kc_min(side, across - left);
    size_t in_window = square - top * across - left * high;
    return (place){
        .y = (top + in_window / wide) * merge + in_square / merge,
        .x = (left + in_window % wide) * merge + in_square % merge,
        .in_window = in_window * merge * merge + in_square,
    };
}

void kc_place_patches(const kc_vision *vision, size_t down, size_t across, const kc_places *places) {
    size_t merge = vision->merge;
    for (size_t patch = 0; patch < down * across * merge * merge; patch++) {
        place own = place_of(vision, down, across, patch);
        places->y[patch] = (uint32_t)own.y;
        places->x[patch] = (uint32_t)own.x;
        places->in_window[patch] = (uint32_t)own.in_window;
        places->squares[own.y / merge * across + own.x / merge] = (uint32_t)(patch / (merge * merge));
    }
}

/* Gives the end of what it wrote. */
static uint8_t *cut(const kc_vision *vision, const uint8_t *corner, size_t stride, kc_views views, uint8_t *out) {
    size_t side = vision->patch, unit = side * vision->merge, area = side * side;
    size_t channel_step = vision->channels_last ? 1 : area, pixel_step = vision->channels_last ? 3 : 1;
    for (size_t patch = 0; patch < views.width * views.height / area; patch++, out += 3 * area) {
        place own = place_of(vision, views.height / unit, views.width / unit, patch);
        const uint8_t *from = corner + 3 * side * (own.y * stride + own.x);
        for (size_t row = 0; row < side; row++, from += 3 * stride)
            for (size_t column = 0; column < side; column++)
                for (size_t channel = 0; channel < 3; channel++)
                    out[(row * side + column) * pixel_step + channel * channel_step] = from[3 * column + channel];
    }
    return out;
}

/* Frees the image unless it is the caller's. */
static kc_pixels resized(kc_pixels image, const kc_pixels *given, size_t width, size_t height, kc_filter filter) {
    if (!image.rgb || (image.width == width && image.height == height)) return image;
    uint8_t *rgb = kc_resize(image, width, height, filter);
    if (image.rgb != given->rgb) free((void *)image.rgb);
    return (kc_pixels){rgb, width, height};
}

kc_status kc_cut_views(const kc_vision *vision, const kc_pixels *given, uint8_t *patches) {
    double sizes[KC_MAX_RESIZES][2];
    kc_views views;
    kc_status status = plan(vision, given->width, given->height, sizes, &views);
    if (status) return status;
    kc_pixels image = *given;
    for (size_t i = 0; i < vision->resizes; i++)
        image = resized(image, given, (size_t)sizes[i][0], (size_t)sizes[i][1], vision->filter);
    for (size_t tile = 0; image.rgb && tile + 1 < views.views; tile++) {
        size_t corner = (tile / views.tiles_across * image.width + tile % views.tiles_across) * vision->tile;
        patches = cut(vision, image.rgb + 3 * corner, image.width, views, patches);
    }
    if (views.views > 1) image = resized(image, given, vision->tile, vision->tile, vision->filter);
    if (!image.rgb) return KC_OUT_OF_MEMORY;
    cut(vision, image.rgb, image.width, views, patches);
    if (image.rgb != given->rgb) free((void *)image.rgb);
    return KC_OK;
}
