/* Moves a window along a recording, from the end of one utterance to the start of the next. */
#include <stdlib.h>
#include <string.h>

#include "internal.h"
#include "media/transcriber.h"

kc_status kc_transcriber_open(const kc_model *model, const kc_speech *speech, kc_transcriber **out) {
    kc_transcriber *self = calloc(1, sizeof *self);
    if (!self) return KC_OUT_OF_MEMORY;
    size_t counted = kc_max(speech->window, model->max_length);
    *self = (kc_transcriber){
        .speech = speech,
        .context = model->max_length,
        .frames = calloc(speech->window * speech->frame, sizeof(float)),
        .features = calloc(speech->window * speech->bins, sizeof(float)),
        .logits = calloc(speech->vocabulary, sizeof(float)),
        .counting = calloc(counted, sizeof(uint32_t)),
        .tokens = calloc(model->max_length, sizeof(uint32_t)),
        .memory = kc_reserve(speech->memories * speech->memory_bytes),
        .inputs = calloc(speech->encoder_inputs, sizeof(void *)),
        .outputs = calloc(speech->memories + 1, sizeof(void *)),
        .queries = calloc(model->max_length * speech->alignment_width + 1, sizeof(float)),
        .keys = calloc(speech->rows * speech->alignment_width + 1, sizeof(float)),
        .align_inputs = calloc(2 + speech->memories, sizeof(void *)),
    };
    bool whole = self->frames && self->features && self->logits && self->counting && self->tokens &&
                 self->memory && self->inputs && self->outputs && self->queries && self->keys && self->align_inputs;
    kc_status status = whole ? kc_sequence_open(model, model->max_length, &self->sequence) : KC_OUT_OF_MEMORY;
    if (!status) status = kc_sampler_open(speech->vocabulary, NULL, 0, &self->sampler);
    if (status) return kc_transcriber_close(self), status;
    for (size_t i = 0; i < counted; i++) self->counting[i] = (uint32_t)i;
    *out = self;
    return KC_OK;
}

void kc_transcriber_close(kc_transcriber *self) {
    if (!self) return;
    kc_sampler_close(self->sampler);
    kc_sequence_close(self->sequence);
    free(self->frames), free(self->features), free(self->logits), free(self->counting);
    free(self->queries), free(self->keys), free(self->align_inputs);
    kc_release(self->memory, self->speech->memories * self->speech->memory_bytes);
    free(self->tokens), free(self->inputs), free(self->outputs), free(self);
}

typedef struct {
    const float *samples;
    size_t count, frames;
    float floor; /* of the features */
    kc_listener *listen;
    void *context;
} recording;

/* The recording is mirrored before its start, and silent after its end; or mirrored there too if it ends a window. */
static kc_status find_features(kc_transcriber *self, const recording *heard, size_t first) {
    const kc_speech *speech = self->speech;
    size_t half = speech->frame / 2, last = kc_max(heard->count, speech->window * speech->hop) - 1;
    for (size_t frame = 0; frame < speech->window; frame++) {
        size_t centre = (first + frame) * speech->hop;
        float *to = self->frames + frame * speech->frame;
        bool is_inside = centre >= half && centre - half + speech->frame <= heard->count;
        if (is_inside) memcpy(to, heard->samples + centre - half, speech->frame * sizeof *to);
        for (size_t i = 0; !is_inside && i < speech->frame; i++) {
            size_t at = centre + i < half ? half - centre - i : centre + i - half;
            if (at > last && centre <= last) at = 2 * last - at;
            to[i] = at < heard->count ? heard->samples[at] : 0;
        }
    }
    kc_step step = {&speech->window, (const void *[]){self->frames}, (void *[]){self->features}, NULL, 0};
    return kc_run(self->session, speech->features_plan, &step);
}

static kc_status find_floor(kc_transcriber *self, recording *heard) {
    const kc_speech *speech = self->speech;
    float largest = -__builtin_inff();
    kc_status status = KC_OK;
    for (size_t first = 0; !status && first < heard->frames; first += speech->window) {
        status = find_features(self, heard, first);
        for (size_t at = 0; at < speech->window * speech->bins; at++)
            if (self->features[at] > largest) largest = self->features[at];
    }
    heard->floor = largest - speech->dynamic_range;
    return status;
}

static kc_status encode(kc_transcriber *self, const recording *heard, size_t first) {
    const kc_speech *speech = self->speech;
    kc_status status = find_features(self, heard, first);
    for (size_t at = 0; at < speech->window * speech->bins; at++)
        if (self->features[at] < heard->floor) self->features[at] = heard->floor;
    self->inputs[0] = self->features;
    for (size_t i = 1; i < speech->encoder_inputs; i++) self->inputs[i] = self->counting;
    for (size_t i = 0; i < speech->memories; i++) self->outputs[i] = self->memory + i * speech->memory_bytes;
    self->outputs[speech->memories] = self->keys;
    kc_step step = {NULL, self->inputs, self->outputs, NULL, 0};
    return status ? status : kc_run(self->session, speech->encoder_plan, &step);
}

enum { BLOCK = 10 }; /* frames */

/* The mean square of the steps between samples, which an offset or a rumble hardly moves. */
static float energy_of(const recording *heard, size_t block_samples, size_t first) {
    float sum = 0;
    for (size_t at = first + 1; at < kc_min(heard->count, first + block_samples); at++)
        sum += (heard->samples[at] - heard->samples[at - 1]) * (heard->samples[at] - heard->samples[at - 1]);
    return sum / (float)block_samples;
}

/* How many of a window's first frames hold no speech, for which the model would invent some: all that are next to
 * nothing, or that keep one level for longer than any voice does. */
static size_t lifeless_frames(const kc_speech *speech, const recording *heard, size_t first, size_t frames) {
    const float nothing = 1e-10f, leap = 1.6f;
    enum { FEWEST_STEADY = 15 };
    float total = 0, largest = 0;
    size_t blocks = 0, lifeless = 0;
    while (blocks * BLOCK < frames) {
        float energy = energy_of(heard, BLOCK * speech->hop, (first + blocks++ * BLOCK) * speech->hop);
        total += energy, largest = energy > largest ? energy : largest;
        bool is_steady = largest * (float)blocks < leap * total;
        if (largest < nothing || (is_steady && blocks >= FEWEST_STEADY)) lifeless = blocks;
        else if (!is_steady && blocks >= FEWEST_STEADY) break;
    }
    return kc_min(frames, lifeless * BLOCK);
}

/* A decoder that fills its context is going round in circles; warmer draws get it out. */
static kc_status decode(kc_transcriber *self, kc_speech_request *request, kc_decoded *decoded) {
    kc_status status = kc_decode_window(self, request, decoded);
    kc_speech_request warmer = *request;
    while (!status && !decoded->ended && (warmer.temperature += 0.25f) <= 1)
        status = kc_decode_window(self, &warmer, decoded);
    return status;
}

static kc_status align(kc_transcriber *self, size_t frames, kc_decoded *decoded) {
    const kc_speech *speech = self->speech;
    size_t steering = (size_t)(decoded->tokens.items - self->tokens), length = steering + decoded->tokens.count;
    self->align_inputs[0] = self->tokens;
    self->align_inputs[1] = self->counting;
    for (size_t i = 0; i < speech->memories; i++) self->align_inputs[2 + i] = self->outputs[i];
    decoded->alignment = (kc_alignment){
        .queries = self->queries + steering * speech->alignment_width,
        .keys = self->keys,
        .tokens = decoded->tokens.count,
        .rows = kc_max(1, frames * speech->rows / speech->window),
    };
    kc_step step = {&length, self->align_inputs, (void *[]){self->queries}, NULL, 0};
    return kc_run(self->session, speech->align_plan, &step);
}

/* Frames count from the start of the window. */
typedef struct {
    size_t start, end, next_token;
    kc_tokens text;
    bool closed;
} timed;

static size_t frame_of(const kc_speech *speech, uint32_t timestamp) {
    return (timestamp - speech->no_timestamps - 1) * (speech->window / speech->rows);
}

static timed read_utterance(const kc_speech *speech, kc_tokens tokens, size_t at, size_t frames) {
    timed read = {.end = frames};
    while (at < tokens.count && tokens.items[at] > speech->no_timestamps) read.start = frame_of(speech, tokens.items[at++]);
    read.text.items = tokens.items + at;
    while (at < tokens.count && tokens.items[at] <= speech->no_timestamps) at++, read.text.count++;
    if ((read.closed = at < tokens.count)) read.end = kc_min(frames, frame_of(speech, tokens.items[at++]));
    read.start = kc_min(read.start, read.end), read.next_token = at;
    return read;
}

/* The model may close an utterance on the far side of a pause, inside the next one's first word. */
static size_t end_before_onset(const kc_speech *speech, const recording *heard, size_t first, timed read) {
    enum { PAUSE = 15 * BLOCK, ONSET = 4 * BLOCK };
    for (size_t back = 0; back <= ONSET && read.start + PAUSE + back <= read.end; back += BLOCK)
        if (lifeless_frames(speech, heard, first + read.end - back - PAUSE, PAUSE) == PAUSE)
            return back ? read.end - back - BLOCK : read.end;
    return read.end;
}

/* Reports a window's utterances, and gives the frames that are done with, or 0 if the listener has had enough.
 * One that the window's edge may have cut is left for the next window. */
static size_t report(const kc_speech *speech, const recording *heard, size_t first, size_t frames,
                     const kc_decoded *decoded) {
    size_t edge = speech->window / 30, done = 0;
    bool is_last = first + frames == heard->frames;
    for (size_t at = 0; at < decoded->tokens.count;) {
        timed read = read_utterance(speech, decoded->tokens, at, frames);
        bool may_be_cut = !read.closed || (!is_last && read.end + edge > frames);
        if (done && may_be_cut) return done;
        if (!is_last) read.end = end_before_onset(speech, heard, first, read);
        size_t end = kc_min(heard->count, (first + read.end) * speech->hop);
        kc_utterance utterance = {
            .start = kc_min(end, (first + read.start) * speech->hop),
            .end = end,
            .text = read.text,
            .window_start = first,
            .temperature = decoded->temperature,
            .mean_logprob = decoded->mean_logprob,
            .no_speech = decoded->no_speech,
            .alignment = decoded->alignment,
            .first_token = (size_t)(read.text.items - decoded->tokens.items),
        };
        if (read.text.count && !heard->listen(heard->context, &utterance)) return 0;
        done = read.end, at = read.next_token;
    }
    return is_last || !done ? frames : done;
}

kc_status kc_transcribe(kc_transcriber *self, kc_session *session, const float *samples, size_t count,
                        kc_speech_request *request, kc_listener *listen, void *context) {
    const kc_speech *speech = self->speech;
    recording heard = {samples, count, kc_ceil_div(count, speech->hop), 0, listen, context};
    size_t margin = speech->window / 60;
    if (request->wants_alignment && !speech->alignment_width) return KC_BAD_ARGUMENT;
    self->session = session;
    if (!request->language && !request->detects_language) request->language = speech->default_language;
    request->translates |= speech->always_translates;
    request->wants_times |= heard.frames > speech->window;
    kc_status status = find_floor(self, &heard);
    for (size_t first = 0, done; !status && first < heard.frames; first += done) {
        size_t frames = kc_min(speech->window, heard.frames - first);
        bool is_last = first + frames == heard.frames;
        /* The model puts its first timestamp near the start of a window, so a long pause is stepped over. */
        done = lifeless_frames(speech, &heard, first, frames);
        if (!is_last || done < frames) done = request->wants_times && done > 2 * margin ? done - margin : 0;
        if (!done) {
            kc_speech_request tried = *request;
            kc_decoded decoded;
            if ((status = encode(self, &heard, first)) || (status = decode(self, &tried, &decoded))) break;
            bool is_speech = decoded.no_speech <= 0.6f || decoded.mean_logprob >= -1;
            if (is_speech && request->wants_alignment && (status = align(self, frames, &decoded))) break;
            if (is_speech) request->language = tried.language;
            done = is_speech ? report(speech, &heard, first, frames, &decoded) : is_last ? frames : frames - 2 * margin;
        }
        size_t reached = kc_min(count, (first + done) * speech->hop);
        if (!done || !listen(context, &(kc_utterance){.start = reached, .end = reached})) break;
    }
    return status;
}
