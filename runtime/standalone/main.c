/* The `run` program. It uses only the public header, so it is also an example. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "kcm_api.h"

static const char USAGE[] =
    "Usage: run [OPTIONS]\n"
    "  -p, --prompt TEXT   what to answer [default: standard input]\n"
    "  --raw               continues the prompt, with no chat template\n"
    "  -n N                the most tokens in the answer\n"
    "  --temp T, --top-k K, --top-p P, --min-p P, --repetition-penalty R   [default: the model's own]\n"
    "  --seed S            the same seed gives the same answer [default: random]\n"
    "  --tokens            prints the prompt's token ids instead of answering\n"
    "  -t, --threads N, --context N, --target NAME\n"
    "  --files FOLDER      where weights.bin and tokenizer.bin are [default: beside this program]\n";

static _Noreturn void refuse(const char *option, const char *problem) {
    fprintf(stderr, "error: %s %s\n\n%s", option, problem, USAGE);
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

static float number(const char *option, const char *text, float least, float most) {
    char *end;
    float value = strtof(text, &end);
    if (end == text || *end || !(value >= least && value <= most)) refuse(option, "needs a number in its range");
    return value;
}

typedef struct {
    const char *prompt, *files;
    bool prints_tokens;
    kcm_options options;
    kcm_request request;
} arguments;

static void set(arguments *args, const char *name, const char *value) {
    kcm_request *request = &args->request;
#define IS(spelling) !strcmp(name, spelling)
    if (!value) refuse(name, "is unknown, or needs a value");
    else if (IS("-p") || IS("--prompt")) args->prompt = value;
    else if (IS("-n") || IS("--max-tokens")) request->max_tokens = whole_number(name, value, 0, SIZE_MAX);
    else if (IS("--seed")) request->seed = whole_number(name, value, 0, UINT64_MAX);
    else if (IS("--temp")) request->temperature = number(name, value, 0, 100);
    else if (IS("--top-k")) request->top_k = (uint32_t)whole_number(name, value, 0, UINT32_MAX);
    else if (IS("--top-p")) request->top_p = number(name, value, 0, 1);
    else if (IS("--min-p")) request->min_p = number(name, value, 0, 1);
    else if (IS("--repetition-penalty")) request->repetition_penalty = number(name, value, 0.01f, 100);
    else if (IS("-t") || IS("--threads")) args->options.threads = whole_number(name, value, 1, 1024);
    else if (IS("--context")) args->options.context = whole_number(name, value, 1, SIZE_MAX);
    else if (IS("--target")) args->options.target = strcmp(value, "native") ? value : NULL;
    else if (IS("--files")) args->files = value;
    else refuse(name, "is unknown");
}

static arguments parse(char **argv) {
    arguments args = {.request = kcm_defaults()};
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    args.request.seed = (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
    for (const char *name; (name = *++argv);) {
        if (IS("-h") || IS("--help")) fputs(USAGE, stdout), exit(0);
        else if (IS("--raw")) args.request.form = KCM_RAW;
        else if (IS("--tokens")) args.prints_tokens = true;
        else set(&args, name, *++argv);
    }
    if (!args.prompt && isatty(STDIN_FILENO)) refuse("-p", "or piped text is needed");
    return args;
}

/* Gives NULL on failure. */
static char *read_input(size_t *bytes) {
    char *text = NULL;
    for (size_t room = 4096;; room *= 2) {
        char *grown = realloc(text, room);
        if (grown) text = grown, *bytes += fread(text + *bytes, 1, room - *bytes, stdin);
        if (!grown || ferror(stdin)) return free(text), NULL;
        if (*bytes < room) return text;
    }
}

static char *own_folder(const char *program) {
    char *path = realpath(strchr(program, '/') ? program : "/proc/self/exe", NULL);
    if (path) *strrchr(path, '/') = 0;
    return path;
}

static bool write_out(void *context, const char *text, size_t bytes) {
    return fwrite(text, 1, bytes, context) == bytes && !fflush(context);
}

static int fail(kcm_status status) { return fprintf(stderr, "error: %s\n", kcm_status_text(status)), 1; }

static int answer(kcm_handle *handle, const arguments *args, const char *prompt, size_t bytes) {
    const uint32_t *tokens;
    size_t count;
    kcm_status status = kcm_tokenize(handle, prompt, bytes, args->request.form, &tokens, &count);
    if (status) return fail(status);
    if (args->prints_tokens) {
        putchar('[');
        for (size_t i = 0; i < count; i++) printf(i ? ", %u" : "%u", (unsigned)tokens[i]);
        putchar(']');
    } else if (count > kcm_context(handle)) {
        return fprintf(stderr, "error: %zu tokens do not fit in a context of %zu\n", count, kcm_context(handle)), 1;
    } else if ((status = kcm_generate(handle, prompt, bytes, &args->request, write_out, stdout))) {
        return fail(status);
    }
    return write_out(stdout, "\n", 1) && !ferror(stdout) ? 0 : (perror("error: cannot write"), 1);
}

int main(int argc, char **argv) {
    if (argc < 1) return 2;
    arguments args = parse(argv);
    size_t bytes = args.prompt ? strlen(args.prompt) : 0;
    char *input = args.prompt ? NULL : read_input(&bytes);
    if (!args.prompt && !input) return perror("error: cannot read the prompt"), 1;
    size_t order_mark = input && bytes >= 3 && !memcmp(input, "\xef\xbb\xbf", 3) ? 3 : 0;

    char *beside = own_folder(argv[0]);
    kcm_handle *handle = NULL;
    kcm_status status = kcm_open(args.files ? args.files : beside ? beside : ".", &args.options, &handle);
    int code =
        status ? fail(status) : answer(handle, &args, input ? input + order_mark : args.prompt, bytes - order_mark);
    kcm_close(handle);
    free(beside), free(input);
    return code;
}
