/* From samples to timed tokens, for a recording of any length. */
#ifndef KC_SPEECH_H
#define KC_SPEECH_H

#include <stdbool.h>

#include "kerncast.h"

typedef struct {
    const uint32_t *items;
    size_t count;
} kc_tokens;

/* What the circuit has declared with speech(), and the sizes of its entries. */
typedef struct {
    size_t features_plan, encoder_plan;
    size_t align_plan, alignment_width; /* the latter is 0 if words have no times */
    size_t vocabulary;
    size_t encoder_inputs, memories, memory_bytes;
    size_t sample_rate, hop, frame, bins;
    size_t window, rows; /* frames that the encoder takes, and rows that it gives */
    float dynamic_range;
    uint32_t start, end, previous, no_speech, no_timestamps, transcribe, translate, latest_first_timestamp;
    uint32_t default_language; /* a token, or 0 to detect it */
    bool always_translates;
    kc_tokens languages, suppressed, suppressed_at_first;
} kc_speech;

/* Defined by the generated code. */
KC_API const kc_speech *kc_compiled_speech(void);

typedef struct {
    kc_tokens prompt; /* text to go on from, in every window; only the last that fit in half the context count */
    uint64_t seed;
    float temperature;
    uint32_t language; /* a token; 0 is replaced by the default, or else by that of the language first heard */
    bool detects_language; /* even if there is a default */
    bool translates;
    bool wants_times; /* a recording longer than one window gets them anyway */
    bool wants_alignment;
} kc_speech_request;

/* What the aligning heads make of a window. Each row has `alignment_width` numbers. */
typedef struct {
    const float *queries, *keys;
    size_t tokens, rows; /* those that the decoder wrote, and those of the encoder that hold the recording */
} kc_alignment;

typedef struct {
    size_t start, end; /* in samples */
    kc_tokens text;
    size_t window_start; /* in frames */
    float temperature, mean_logprob, no_speech; /* of its window */
    kc_alignment alignment;                     /* likewise, if it was asked for */
    size_t first_token;                         /* of the text, among those of the alignment */
} kc_utterance;

/* Is given each utterance, and one with no text after each window, whose end says how far the work has come.
 * Returning false stops it. */
typedef bool kc_listener(void *context, const kc_utterance *utterance);

typedef struct kc_transcriber kc_transcriber;

KC_API kc_status kc_transcriber_open(const kc_model *model, const kc_speech *speech, kc_transcriber **transcriber);
KC_API void kc_transcriber_close(kc_transcriber *transcriber);
/* Samples must be finite. */
KC_API kc_status kc_transcribe(kc_transcriber *transcriber, kc_session *session, const float *samples, size_t count,
                               kc_speech_request *request, kc_listener *listen, void *context);

#endif
