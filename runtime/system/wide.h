/* Between UTF-8 and the UTF-16 that Windows takes. */
#ifndef KC_WIDE_H
#define KC_WIDE_H

#define WIN32_LEAN_AND_MEAN
#include <stdlib.h>
#include <windows.h>

enum { KC_UP_TO_NUL = -1 };

/* With a NUL after it, for the caller to free. NULL if the text is empty or invalid, or memory is short. */
static inline wchar_t *kc_widened(const char *text, int bytes, int *units) {
    int count = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, bytes, NULL, 0);
    wchar_t *wide = count ? calloc((size_t)count + 1, sizeof *wide) : NULL;
    if (wide) MultiByteToWideChar(CP_UTF8, 0, text, bytes, wide, count);
    if (units) *units = count;
    return wide;
}

/* For the caller to free. NULL if the text is invalid, or memory is short. */
static inline char *kc_narrowed(const wchar_t *wide) {
    int bytes = WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, wide, KC_UP_TO_NUL, NULL, 0, NULL, NULL);
    char *text = bytes ? malloc((size_t)bytes) : NULL;
    if (text) WideCharToMultiByte(CP_UTF8, 0, wide, KC_UP_TO_NUL, text, bytes, NULL, NULL);
    return text;
}

#endif
