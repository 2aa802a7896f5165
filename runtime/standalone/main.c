/* The `run` program. It uses only the public header, so it is also an example. */
#include "command.h"
#include "conversation.h"

const char USAGE[] =
    "Usage: run [OPTIONS]\n"
    "  -p, --prompt TEXT   what to answer; a pipe or a file on standard input goes before it\n"
#ifdef KCM_TAKES_IMAGES
    "  --image FILE        a binary PPM image (P6) to put before the prompt; can be repeated\n"
#endif
    "  --chat              takes a turn from each line of standard input, as it does at a terminal with no -p\n"
    "  --stop TEXT         ends the answer before this text; can be repeated\n"
    "  --raw               continues the prompt, with no chat template\n"
    "  -n N                the most tokens in the answer\n"
    "  --temp T, --top-k K, --top-p P, --min-p P, --repetition-penalty R   [default: the model's own]\n"
    "  --seed S            the same seed gives the same answer [default: random]\n"
    "  --tokens            prints the prompt's token ids instead of answering\n"
    COMMON_USAGE;

static float number(const char *option, const char *text, float least, float most) {
    char *end;
    float value = strtof(text, &end);
    if (end == text || *end || !(value >= least && value <= most)) refuse(option, "needs a number in its range");
    return value;
}

enum { MAX_IMAGES = 64, MAX_STOPS = 64 };

typedef struct {
    const char *prompt, *images[MAX_IMAGES], *stops[MAX_STOPS];
    size_t image_count;
    bool prints_tokens, chats;
    common_arguments common;
    kcm_request request;
} arguments;

static void set(arguments *args, const char *name, const char *value) {
    kcm_request *request = &args->request;
    if (!value) refuse(name, "is unknown, or needs a value");
    else if (IS("-p") || IS("--prompt")) args->prompt = value;
    else if (IS("-n") || IS("--max-tokens")) request->max_tokens = whole_number(name, value, 0, SIZE_MAX);
    else if (IS("--seed")) request->seed = whole_number(name, value, 0, UINT64_MAX);
    else if (IS("--temp")) request->temperature = number(name, value, 0, 100);
    else if (IS("--top-k")) request->top_k = (uint32_t)whole_number(name, value, 0, UINT32_MAX);
    else if (IS("--top-p")) request->top_p = number(name, value, 0, 1);
    else if (IS("--min-p")) request->min_p = number(name, value, 0, 1);
    else if (IS("--repetition-penalty")) request->repetition_penalty = number(name, value, 0.01f, 100);
    else if (IS("--stop") && (!*value || request->stop_count == MAX_STOPS)) refuse(name, "is empty, or given too often");
    else if (IS("--stop")) args->stops[request->stop_count++] = value;
#ifdef KCM_TAKES_IMAGES
    else if (IS("--image") && args->image_count == MAX_IMAGES) refuse(name, "is given too often");
    else if (IS("--image")) args->images[args->image_count++] = value;
#endif
    else set_common(&args->common, name, value);
}

static arguments parse(char **argv) {
    arguments args = {.request = kcm_defaults()};
    args.request.seed = seed_from_clock();
    for (const char *name; (name = *++argv);) {
        if (IS("-h") || IS("--help")) fputs(USAGE, stdout), exit(0);
        else if (IS("--raw")) args.request.form = KCM_RAW;
        else if (IS("--chat")) args.chats = true;
        else if (IS("--tokens")) args.prints_tokens = true;
        else set(&args, name, *++argv);
    }
    bool needs_a_prompt = args.image_count || args.prints_tokens || args.request.form == KCM_RAW;
    if (args.chats && (args.prompt || needs_a_prompt)) refuse("--chat", "takes no -p, --image, --raw or --tokens");
    args.chats |= !args.prompt && is_terminal(stdin);
    if (args.chats && needs_a_prompt) refuse("-p", "or piped text is needed");
    return args;
}

#ifdef KCM_TAKES_IMAGES
/* Skips white space and comments, and gives 0 where there is no number. */
static size_t header_number(const char **at) {
    for (; **at && strchr(" \t\r\n#", **at); ++*at)
        if (**at == '#') *at += strcspn(*at, "\r\n") - 1;
    return **at >= '0' && **at <= '9' ? (size_t)strtoull(*at, (char **)at, 10) : 0;
}

static bool parse_ppm(const char *file, size_t bytes, kcm_image *image) {
    if (bytes < 2 || memcmp(file, "P6", 2)) return false;
    const char *at = file + 2;
    size_t width = header_number(&at), height = header_number(&at);
    if (header_number(&at) != 255 || !*at++) return false;
    *image = (kcm_image){(const uint8_t *)at, width, height};
    return width && height && (bytes - (size_t)(at - file)) / 3 / width >= height;
}

static int look_and_answer(kcm_handle *handle, const arguments *args, const char *prompt, size_t bytes) {
    kcm_image images[MAX_IMAGES];
    char *files[MAX_IMAGES] = {0};
    int code = 0;
    for (size_t i = 0, size; !code && i < args->image_count; i++)
        if (!(files[i] = read_whole(args->images[i], &size))) code = 1;
        else if (!parse_ppm(files[i], size, &images[i]))
            code = bad_file(args->images[i], "this is no whole 8-bit P6 image");
    kcm_status status = code ? KCM_OK : kcm_generate_with_images(handle, prompt, bytes, images, args->image_count,
                                                                 &args->request, write_out, stdout);
    for (size_t i = 0; i < args->image_count; i++) free(files[i]);
    return code ? code : status ? fail(status) : end_output("\n");
}
#endif

static int answer(kcm_handle *handle, const arguments *args, const char *prompt, size_t bytes) {
#ifdef KCM_TAKES_IMAGES
    if (args->image_count && !args->prints_tokens) return look_and_answer(handle, args, prompt, bytes);
#endif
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
    return end_output("\n");
}

/* Standard input unless it is a terminal, and then `text` after a blank line. The caller frees it. */
static char *gather_prompt(const char *text, size_t *bytes) {
    char *input = NULL;
    size_t piped = 0, typed = text ? strlen(text) : 0;
    if (!is_terminal(stdin) && !(input = read_whole("-", &piped))) return NULL;
    size_t order_mark = piped >= 3 && !memcmp(input, "\xef\xbb\xbf", 3) ? 3 : 0;
    size_t gap = piped > order_mark && typed ? 2 : 0;
    while (gap && piped > order_mark && (input[piped - 1] == '\n' || input[piped - 1] == '\r')) piped--;
    piped -= order_mark;

    *bytes = piped + gap + typed;
    char *prompt = malloc(*bytes + 1);
    if (prompt) {
        if (piped) memcpy(prompt, input + order_mark, piped);
        memset(prompt + piped, '\n', gap);
        if (typed) memcpy(prompt + piped + gap, text, typed);
    } else {
        fail(KCM_OUT_OF_MEMORY);
    }
    free(input);
    return prompt;
}

int main(int argc, char **argv) {
    if (argc < 1) return 2;
    argv = start_process(argv);
    arguments args = parse(argv);
    args.request.stops = args.stops;
    size_t bytes = 0;
    char *prompt = args.chats ? NULL : gather_prompt(args.prompt, &bytes);
    if (!prompt && !args.chats) return 1;

    kcm_handle *handle = NULL;
    kcm_status status = open_model(argv[0], &args.common, &handle);
    int code = status ? fail(status) : args.chats ? converse(handle, &args.request) : answer(handle, &args, prompt, bytes);
    kcm_close(handle);
    free(prompt);
    return code;
}
