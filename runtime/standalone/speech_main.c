/* The `run` program of a speech model. It uses only the public header, so it is also an example. */
#include "command.h"

const char USAGE[] =
    "Usage: run [OPTIONS] FILE\n"
    "  FILE                a WAV file of 16-bit or float samples at the model's rate, or - for standard input\n"
    "  -l, --language CODE or auto [default: the model's own, or detected]\n"
    "  --translate         writes English, whatever is spoken\n"
    "  --timestamps        a line for each segment, with its start and end in seconds\n"
    COMMON_USAGE;

static size_t little(const char *at, size_t bytes) {
    size_t value = 0;
    while (bytes--) value = value << 8 | (uint8_t)at[bytes];
    return value;
}

typedef struct {
    const char *data;
    size_t frames, channels, width; /* `width` is the bytes of a sample */
} wave;

/* Has no frames unless it is such a file. */
static wave parse_wave(const char *file, size_t bytes, size_t rate) {
    enum { PCM = 1, FLOAT = 3, EXTENSIBLE = 0xfffe };
    wave found = {0};
    if (bytes < 12 || memcmp(file + 8, "WAVE", 4)) return found;
    if (memcmp(file, "RIFF", 4) && memcmp(file, "RF64", 4) && memcmp(file, "BW64", 4)) return found;
    size_t long_size = 0; /* RF64 keeps the size of the samples in a chunk of its own */
    for (size_t at = 12, size; at + 8 <= bytes; at += 8 + size + size % 2) {
        const char *body = file + at + 8;
        size_t left = bytes - at - 8;
        size = little(file + at + 4, 4);
        if (!memcmp(file + at, "data", 4)) {
            if (size == UINT32_MAX) size = long_size;
            if (!size || size > left) size = left; /* the recorder never came back to write it */
            found.data = body;
            found.frames = found.channels && found.width ? size / found.width / found.channels : 0;
            break;
        }
        if (size > left) break;
        if (!memcmp(file + at, "ds64", 4) && size >= 16) long_size = little(body + 8, 8);
        if (memcmp(file + at, "fmt ", 4) || size < 16 || little(body + 4, 4) != rate) continue;
        size_t kind = little(body + (little(body, 2) == EXTENSIBLE && size >= 26 ? 24 : 0), 2);
        size_t bits = little(body + 14, 2);
        found.channels = little(body + 2, 2);
        found.width = (kind == PCM && bits == 16) || (kind == FLOAT && bits == 32) ? bits / 8 : 0;
    }
    return found;
}

static float sample_at(const wave *audio, size_t frame, size_t channel) {
    const char *from = audio->data + (frame * audio->channels + channel) * audio->width;
    float sample = (float)(int16_t)little(from, 2) / 32768;
    if (audio->width == 4) memcpy(&sample, from, 4);
    return sample;
}

/* Of a channel with the sum of those before it: their covariance over their mean variance. */
static double correlation(const float *sums, const wave *audio, size_t channel, size_t first, size_t end) {
    double left_total = 0, right_total = 0, products = 0, squares = 0;
    for (size_t i = first; i < end; i++) {
        left_total += sums[i];
        right_total += sample_at(audio, i, channel);
    }
    for (size_t i = first; i < end; i++) {
        double left = sums[i] - left_total / (double)(end - first);
        double right = sample_at(audio, i, channel) - right_total / (double)(end - first);
        products += left * right;
        squares += left * left + right * right;
    }
    return squares > 0 ? 2 * products / squares : 0;
}

/* Mixes the channels as `kerncast transcribe` does: in each second where one would cancel the others, it is inverted. */
static float *downmix(const wave *audio, size_t rate) {
    const double inverted_below = -0.6;
    float *sums = calloc(audio->frames, sizeof *sums);
    if (!sums) return NULL;
    for (size_t channel = 0; channel < audio->channels; channel++) {
        bool is_inverted = false;
        for (size_t first = 0; first < audio->frames; first += rate) {
            size_t end = first + rate < audio->frames ? first + rate : audio->frames;
            is_inverted = correlation(sums, audio, channel, first, end) < (is_inverted ? 0 : inverted_below);
            for (size_t i = first; i < end; i++) sums[i] += (is_inverted ? -1 : 1) * sample_at(audio, i, channel);
        }
    }
    for (size_t i = 0; i < audio->frames; i++) sums[i] /= (float)audio->channels;
    return sums;
}

typedef struct {
    bool timestamps, has_begun;
} printing;

static bool print(void *context, const kcm_segment *segment) {
    printing *state = context;
    const char *text = segment->text + (state->has_begun && !state->timestamps ? 0 : strspn(segment->text, " "));
    state->has_begun = true;
    if (state->timestamps) printf("%.2f\t%.2f\t", segment->start, segment->end);
    write_text(stdout, text, strlen(text));
    if (state->timestamps) putchar('\n');
    return !fflush(stdout);
}

static int transcribe(kcm_handle *handle, const char *path, kcm_transcription wanted) {
    size_t bytes, rate = kcm_sample_rate(handle);
    char *file = read_whole(path, &bytes);
    if (!file) return 1;
    wave audio = parse_wave(file, bytes, rate);
    size_t count = audio.frames;
    float *samples = count ? downmix(&audio, rate) : NULL;
    free(file);
    if (!count) return blame(path), fprintf(stderr, ": this is no WAV file of 16-bit or float samples at %zu Hz\n", rate), 1;
    if (!samples) return fail(KCM_OUT_OF_MEMORY);
    kcm_status status = kcm_transcribe(handle, samples, count, &wanted, print, &(printing){wanted.timestamps, false});
    free(samples);
    return status ? fail(status) : end_output(wanted.timestamps ? "" : "\n");
}

int main(int argc, char **argv) {
    if (argc < 1) return 2;
    argv = start_process(argv);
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
