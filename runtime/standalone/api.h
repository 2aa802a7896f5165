/* A model, compiled to C by kerncast. What it does with images, speech or embeddings, if anything, is at the end.
 *
 * A kcm_handle holds one conversation and may be used by one thread at a time. Open more for more: they share the
 * mapped files. Every name here and in the library starts with this model's own prefix, so several models can be linked
 * into one program. No function prints or exits. */
#ifndef KCM_H
#define KCM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum {
    KCM_OK,
    KCM_BAD_ARGUMENT,
    KCM_OUT_OF_MEMORY,
    KCM_NO_THREADS,
    KCM_UNREADABLE_FILE, /* weights.bin or tokenizer.bin */
    KCM_WRONG_FILE,      /* one of them is damaged, or another model's */
    KCM_NO_TARGET,       /* the instruction set is not in this build, or not in this CPU */
    KCM_NOT_UTF8,
    KCM_EMPTY_PROMPT,
    KCM_CONTEXT_FULL,
    KCM_NO_CHAT,           /* the model takes only raw prompts */
    KCM_TEMPLATE_DEPENDS,  /* the prompt has a word for which the chat template would have written something else */
    KCM_NOT_FINITE,
    KCM_BAD_IMAGE,
    KCM_UNKNOWN_LANGUAGE,
    KCM_ONE_TURN_ONLY /* the chat template does more to earlier messages than this library can */
} kcm_status;

const char *kcm_status_text(kcm_status status);

typedef struct kcm_handle kcm_handle;

/* Zero or NULL gives each default. None of them changes a result. */
typedef struct {
    size_t threads;     /* the physical cores that this process may use */
    size_t context;     /* the most tokens in the conversation: the model's limit. Memory is taken as it fills. */
    const char *target; /* the best instruction set that this CPU has */
} kcm_options;

/* Maps and checks the two files in `folder`, which is UTF-8 on Windows. `options` may be NULL. */
kcm_status kcm_open(const char *folder, const kcm_options *options, kcm_handle **handle);
void kcm_close(kcm_handle *handle);
size_t kcm_vocabulary(const kcm_handle *handle);
size_t kcm_context(const kcm_handle *handle);

typedef enum {
    KCM_CHAT, /* a user's message, in the chat template; it cannot spell a control token */
    KCM_RAW,  /* text to continue, with the model's BOS if it has one */
    KCM_PLAIN /* the text's own tokens and nothing else */
} kcm_form;

/* `*tokens` lasts until the next call that takes a text. */
kcm_status kcm_tokenize(kcm_handle *handle, const char *text, size_t bytes, kcm_form form, const uint32_t **tokens,
                        size_t *count);

typedef struct {
    kcm_form form;
    size_t max_tokens;
    uint64_t seed;     /* the same seed gives the same answer on every CPU */
    float temperature; /* 0 picks the likeliest token */
    uint32_t top_k;    /* 0 keeps all */
    float top_p, min_p, repetition_penalty;
    const char *const *stops; /* the answer ends before the first of these strings */
    size_t stop_count;
} kcm_request;

/* A chat with the model's own sampling settings, no limit, and the seed 0. */
kcm_request kcm_defaults(void);

/* Is given each piece of the answer as valid UTF-8, with no NUL after it. Returning false stops the answer. */
typedef bool kcm_writer(void *context, const char *text, size_t bytes);

/* Starts the conversation afresh, and answers `prompt`. Only tokenizing the prompt allocates. KCM_CONTEXT_FULL means
 * that the prompt did not fit; an answer that fills the context just ends. */
kcm_status kcm_generate(kcm_handle *handle, const char *prompt, size_t bytes, const kcm_request *request,
                        kcm_writer *write, void *context);

typedef struct {
    const char *text;
    size_t bytes;
} kcm_message;

/* Answers a chat. The messages are the user's and the model's in turn, from the user's first to the user's last. What
 * they have in common with the last chat and its answer is not computed again. The request's form must be KCM_CHAT. */
kcm_status kcm_chat(kcm_handle *handle, const kcm_message *messages, size_t count, const kcm_request *request,
                    kcm_writer *write, void *context);

/* For a loop of your own: appends tokens, and gives the kcm_vocabulary logits of the last until the next call. */
kcm_status kcm_feed(kcm_handle *handle, const uint32_t *tokens, size_t count, const float **logits);
/* Forgets the conversation. */
void kcm_reset(kcm_handle *handle);

/* @MORE@ */
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
