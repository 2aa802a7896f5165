/* The `run` program of an embedding model. It uses only the public header, so it is also an example. */
#include "command.h"

const char USAGE[] =
    "Usage: run [OPTIONS] [TEXT]...\n"
    "  -f, --file FILE     a text on each line [default: standard input, if there is no TEXT]\n"
    "  -q, --query TEXT    what a reranker scores the texts against\n"
    "  --prompt-name NAME  one of the model's own prompts\n"
    "  --dimensions N, --normalize\n"
    "  --truncate          cuts a text that is too long, which is otherwise an error\n"
    COMMON_USAGE;

/* Gives how many lines there are before any blank ones at the end; or, with no `lines` to fill, of all. */
static size_t split_lines(const char *at, const char *end, kcm_message *lines) {
    size_t count = 0, kept = 0;
    if (end - at >= 3 && !memcmp(at, "\xef\xbb\xbf", 3)) at += 3;
    while (at < end) {
        const char *start = at;
        while (at < end && *at != '\n' && *at != '\r') at++;
        if (lines) lines[count] = (kcm_message){start, (size_t)(at - start)};
        count++;
        if (start + strspn(start, " \t") < at) kept = count;
        at += at[0] == '\r' && at[1] == '\n' ? 2 : 1;
    }
    return lines ? kept : count;
}

static int answer(kcm_handle *handle, const char *query, const kcm_message *texts, size_t count, kcm_embedding wanted) {
    if (kcm_is_reranker(handle) != (query != NULL)) refuse("--query", "is for a reranker, which needs it");
    size_t width = wanted.dimensions ? wanted.dimensions : kcm_dimensions(handle);
    float *numbers = calloc(count, width * sizeof *numbers);
    if (!numbers) return fail(KCM_OUT_OF_MEMORY);
    kcm_status status = query ? kcm_rerank(handle, (kcm_message){query, strlen(query)}, texts, count, &wanted, numbers)
                              : kcm_embed(handle, texts, count, &wanted, numbers);
    for (size_t at = 0; !status && at < count * width; at++)
        printf("%s%.9g%s", at % width ? "," : "[", (double)numbers[at], (at + 1) % width ? "" : "]\n");
    free(numbers);
    return status ? fail(status) : end_output("");
}

int main(int argc, char **argv) {
    if (argc < 1) return 2;
    argv = start_process(argv);
    const char *program = *argv, *path = NULL, *query = NULL;
    char **given = argv;
    size_t count = 0;
    common_arguments common = {0};
    kcm_embedding wanted = {0};
    for (const char *name; (name = *++argv);) {
        if (IS("-h") || IS("--help")) return fputs(USAGE, stdout), 0;
        else if (*name != '-') given[count++] = *argv;
        else if (IS("--normalize")) wanted.normalizes = true;
        else if (IS("--truncate")) wanted.truncates = true;
        else if ((IS("-f") || IS("--file")) && argv[1]) path = *++argv;
        else if ((IS("-q") || IS("--query")) && argv[1]) query = *++argv;
        else if (IS("--prompt-name") && argv[1]) wanted.prompt_name = *++argv;
        else if (IS("--dimensions") && argv[1]) wanted.dimensions = whole_number(name, *++argv, 1, 1 << 20);
        else set_common(&common, name, *++argv);
    }
    if (count && path) refuse("--file", "cannot go with TEXT");

    size_t bytes = 0;
    char *file = count ? NULL : read_whole(path ? path : "-", &bytes);
    if (!count && !file) return 1;
    kcm_message *texts = calloc((file ? split_lines(file, file + bytes, NULL) : count) + 1, sizeof *texts);
    for (size_t i = 0; texts && i < count; i++) texts[i] = (kcm_message){given[i], strlen(given[i])};
    if (texts && file) count = split_lines(file, file + bytes, texts);
    kcm_handle *handle = NULL;
    kcm_status status = !texts ? KCM_OUT_OF_MEMORY : !count ? KCM_EMPTY_PROMPT : open_model(program, &common, &handle);
    int code = status ? fail(status) : answer(handle, query, texts, count, wanted);
    kcm_close(handle);
    free(texts), free(file);
    return code;
}
