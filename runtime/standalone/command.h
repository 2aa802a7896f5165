/* What the `run` programs share. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kcm_api.h"
#include "process.h"

#define IS(spelling) !strcmp(name, spelling)
#define COMMON_USAGE                                   \
    "  -t, --threads N, --context N, --target NAME\n" \
    "  --files FOLDER      where weights.bin and tokenizer.bin are [default: beside this program]\n"

extern const char USAGE[];

/* Starts an error message with the user's own words. */
static void blame(const char *given) {
    fputs("error: ", stderr);
    write_text(stderr, given, strlen(given));
}

static _Noreturn void refuse(const char *option, const char *problem) {
    blame(option);
    fprintf(stderr, " %s\n\n%s", problem, USAGE);
    exit(2);
}

static uint64_t whole_number(const char *option, const char *text, uint64_t least, uint64_t most) {
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (*text < '0' || *text > '9' || *end || errno || value < least || value > most)
        refuse(option, "needs a whole number in its range");
    return value;
}

static int fail(kcm_status status) { return fprintf(stderr, "error: %s\n", kcm_status_text(status)), 1; }

static int bad_file(const char *path, const char *problem) { return blame(path), fprintf(stderr, ": %s\n", problem), 1; }

static int end_output(const char *last) {
    return fputs(last, stdout) >= 0 && !fflush(stdout) && !ferror(stdout) ? 0 : (perror("error: cannot write"), 1);
}

typedef struct {
    const char *files;
    kcm_options options;
} common_arguments;

static void set_common(common_arguments *args, const char *name, const char *value) {
    if (!value) refuse(name, "is unknown, or needs a value");
    else if (IS("-t") || IS("--threads")) args->options.threads = whole_number(name, value, 1, 1024);
    else if (IS("--context")) args->options.context = whole_number(name, value, 1, SIZE_MAX);
    else if (IS("--target")) args->options.target = strcmp(value, "native") ? value : NULL;
    else if (IS("--files")) args->files = value;
    else refuse(name, "is unknown");
}

static kcm_status open_model(const char *program, const common_arguments *args, kcm_handle **handle) {
    char *beside = program_folder(program);
    kcm_status status = kcm_open(args->files ? args->files : beside ? beside : ".", &args->options, handle);
    free(beside);
    return status;
}

/* Of a file, or of standard input for "-", with a NUL after it. On failure it says why, and gives NULL. */
static char *read_whole(const char *path, size_t *bytes) {
    FILE *file = strcmp(path, "-") ? open_to_read(path) : stdin;
    char *all = NULL;
    *bytes = 0;
    for (size_t room = 4096; file; room *= 2) {
        char *grown = realloc(all, room);
        if (grown) all = grown, *bytes += read_bytes(file, all + *bytes, room - *bytes);
        if (!grown || ferror(file)) free(all), all = NULL;
        if (!all || *bytes < room) break;
    }
    if (all) all[*bytes] = 0;
    else bad_file(path, strerror(errno));
    if (file && file != stdin) fclose(file);
    return all;
}
