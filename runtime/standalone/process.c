#include "process.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32

#include "system/wide.h"

#include <fcntl.h>
#include <io.h>
#include <shellapi.h>

enum { LONGEST_PATH = 32768, UNITS_A_READ = 4096, BYTES_A_UNIT = 3, CTRL_Z = 26 };

/* main's own arguments are in a code page, which loses most characters. */
char **start_process(char **argv) {
    /* Text mode would change line ends, and end a file at its first Ctrl-Z. */
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
    _setmode(_fileno(stderr), _O_BINARY);
    int count = 0;
    wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), &count);
    argv = wide ? calloc((size_t)count + 1, sizeof *argv) : NULL;
    bool is_whole = argv;
    for (int i = 0; is_whole && i < count; i++) is_whole = (argv[i] = kc_narrowed(wide[i]));
    LocalFree(wide);
    if (is_whole) return argv;
    fputs("error: cannot read the command line as Unicode\n", stderr);
    exit(2);
}

char *program_folder(const char *program) {
    (void)program;
    wchar_t path[LONGEST_PATH];
    wchar_t *last = GetModuleFileNameW(NULL, path, LONGEST_PATH) ? wcsrchr(path, L'\\') : NULL;
    if (!last) return NULL;
    *last = 0;
    return kc_narrowed(path);
}

uint64_t seed_from_clock(void) {
    FILETIME now;
    GetSystemTimePreciseAsFileTime(&now);
    return (uint64_t)now.dwHighDateTime << 32 | now.dwLowDateTime;
}

FILE *open_to_read(const char *path) {
    wchar_t *wide = kc_widened(path, KC_UP_TO_NUL, NULL);
    if (!wide) return errno = EILSEQ, NULL;
    FILE *file = _wfopen(wide, L"rb");
    free(wide);
    return file;
}

static HANDLE handle_of(FILE *file) { return (HANDLE)_get_osfhandle(_fileno(file)); }

/* _isatty would take NUL for a terminal too. */
bool is_terminal(FILE *file) { return GetConsoleMode(handle_of(file), &(DWORD){0}); }

/* What has been typed and not yet read. */
static struct {
    char bytes[(UNITS_A_READ + 1) * BYTES_A_UNIT];
    int next, end;
} typed;

static bool read_console(HANDLE console) {
    wchar_t wide[UNITS_A_READ + 1];
    DWORD units = 0, more = 0;
    if (!ReadConsoleW(console, wide, UNITS_A_READ, &units, NULL) || !units || wide[0] == CTRL_Z) return false;
    if (IS_HIGH_SURROGATE(wide[units - 1])) ReadConsoleW(console, wide + units, 1, &more, NULL);
    typed.next = 0;
    typed.end = WideCharToMultiByte(CP_UTF8, 0, wide, (int)(units + more), typed.bytes, sizeof typed.bytes, NULL, NULL);
    return typed.end;
}

size_t read_bytes(FILE *file, char *bytes, size_t count) {
    if (!is_terminal(file)) return fread(bytes, 1, count, file);
    size_t done = 0;
    while (done < count && (typed.next < typed.end || read_console(handle_of(file))))
        bytes[done++] = typed.bytes[typed.next++];
    return done;
}

/* A console takes UTF-16 whatever its code page, which is the shell's to set. */
bool write_text(FILE *file, const char *text, size_t bytes) {
    if (!bytes || !is_terminal(file)) return fwrite(text, 1, bytes, file) == bytes;
    int units;
    wchar_t *wide = kc_widened(text, (int)bytes, &units);
    bool is_written = wide && !fflush(file) && WriteConsoleW(handle_of(file), wide, (DWORD)units, &(DWORD){0}, NULL);
    free(wide);
    return is_written;
}

#else

#include <time.h>
#include <unistd.h>

char **start_process(char **argv) { return argv; }

char *program_folder(const char *program) {
    char *path = realpath(strchr(program, '/') ? program : "/proc/self/exe", NULL);
    if (path) *strrchr(path, '/') = 0;
    return path;
}

uint64_t seed_from_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

FILE *open_to_read(const char *path) { return fopen(path, "rb"); }
bool is_terminal(FILE *file) { return isatty(fileno(file)); }
size_t read_bytes(FILE *file, char *bytes, size_t count) { return fread(bytes, 1, count, file); }
bool write_text(FILE *file, const char *text, size_t bytes) { return fwrite(text, 1, bytes, file) == bytes; }

#endif
