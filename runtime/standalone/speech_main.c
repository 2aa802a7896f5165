/* The `run` program of a speech model. It uses only the public header, so it is also an example. */
#include "command.h"

const char USAGE[] =
    "Usage: run [OPTIONS] FILE\n"
    "  FILE                a WAV file of 16-bit or float samples at the model's rate, or - for standard input\n"
    "  -l, --language CODE [default: the model's own, or detected]\n"
    "  --translate         writes English, whatever is spoken\n"
    "  --timestamps        a line for each segment, with its start and end in seconds\n"
    COMMON_USAGE;

static size_t little(const char *at, size_t bytes) {
    size_t value = 0;
    while (bytes--) value = value << 8 | (uint8_t)at[bytes];
    return value;
}

/* Mixes all channels down. Gives NULL unless it is such a file. */
static float *parse_wave(const char *file, size_t bytes, size_t rate, size_t *count) {
    enum { PCM = 1, FLOAT = 3, EXTENSIBLE = 0xfffe };
    size_t at = 12, size = 0, channels = 0, width = 0;
    if (bytes < at || memcmp(file, "RIFF", 4) || memcmp(file + 8, "WAVE", 4)) return NULL;
    for (; at + 8 <= bytes; at += 8 + size + size % 2) {
        const char *body = file + at + 8;
        size = little(file + at + 4, 4) < bytes - at - 8 ? little(file + at + 4, 4) : bytes - at - 8;
        if (!memcmp(file + at, "data", 4)) break;
        if (memcmp(file + at, "fmt ", 4) || size < 16 || little(body + 4, 4) != rate) continue;
        size_t kind = little(body + (little(body, 2) == EXTENSIBLE && size >= 26 ? 24 : 0), 2), bits = little(body + 14, 2);
        channels = little(body + 2, 2), width = (kind == PCM && bits == 16) || (kind == FLOAT && bits == 32) ? bits / 8 : 0;
    }
    *count = at + 8 <= bytes && channels && width ? size / width / channels : 0;
    float *samples = *count ? calloc(*count, sizeof *samples) : NULL;
    for (size_t i = 0; samples && i < *count; i++) {
        for (size_t channel = 0; channel < channels; channel++) {
            const char *from = file + at + 8 + (i * channels + channel) * width;
            float sample = (float)(int16_t)little(from, 2) / 32768;
            if (width == 4) memcpy(&sample, from, 4);
            samples[i] += sample;
        }
        samples[i] /= (float)channels;
    }
    return samples;
}

typedef struct {
    bool timestamps, has_begun;
} printing;

static bool print(void *context, const kcm_segment *segment) {
    printing *state = context;
    const char *text = segment->text + (state->has_begun && !state->timestamps ? 0 : strspn(segment->text, " "));
    state->has_begun = true;
    if (state->timestamps) printf("%.2f\t%.2f\t%s\n", segment->start, segment->end, text);
    else fputs(text, stdout);
    return !fflush(stdout);
}

static int transcribe(kcm_handle *handle, const char *path, kcm_transcription wanted) {
    size_t bytes, count;
    char *file = read_whole(path, &bytes);
    if (!file) return 1;
    float *samples = parse_wave(file, bytes, kcm_sample_rate(handle), &count);
    free(file);
    if (!samples) {
        const char *message = "error: %s: this is no WAV file of 16-bit or float samples at %zu Hz\n";
        return fprintf(stderr, message, path, kcm_sample_rate(handle)), 1;
    }
    kcm_status status = kcm_transcribe(handle, samples, count, &wanted, print, &(printing){wanted.timestamps, false});
    free(samples);
    return status ? fail(status) : end_output(wanted.timestamps ? "" : "\n");
}

int main(int argc, char **argv) {
    if (argc < 1) return 2;
    const char *program = *argv, *path = NULL;
    common_arguments common = {0};
    kcm_transcription wanted = {0};
    for (const char *name; (name = *++argv);) {
        if (IS("-h") || IS("--help")) return fputs(USAGE, stdout), 0;
        else if (IS("--translate")) wanted.translates = true;
        else if (IS("--timestamps")) wanted.timestamps = true;
        else if ((IS("-l") || IS("--language")) && argv[1]) wanted.language = *++argv;
        else if (!path && (*name != '-' || IS("-"))) path = name;
        else set_common(&common, name, *++argv);
    }
    if (!path) refuse("FILE", "is needed");
    kcm_handle *handle = NULL;
    kcm_status status = open_model(program, &common, &handle);
    int code = status ? fail(status) : transcribe(handle, path, wanted);
    kcm_close(handle);
    return code;
}
