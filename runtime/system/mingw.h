/* Each file of a Windows build includes this first. */
#ifndef KC_MINGW_H
#define KC_MINGW_H

#undef _WIN32_WINNT
#define _WIN32_WINNT 0x0a00
#undef __USE_MINGW_ANSI_STDIO
#define __USE_MINGW_ANSI_STDIO 1

#include "fma.h"

#endif
