/* Links two models, answers with both, and fails if either allocates between its first piece of text and its last.
 * Link with --wrap for each function that allocates. */
#include <stdio.h>
#include <stdlib.h>

#include "first_api.h"
#include "second_api.h"

static _Atomic size_t allocations;

#define COUNTED(name, parameters, arguments) \
    void *__real_##name parameters;          \
    void *__wrap_##name parameters { allocations++; return __real_##name arguments; }
COUNTED(malloc, (size_t bytes), (bytes))
COUNTED(calloc, (size_t count, size_t bytes), (count, bytes))
COUNTED(realloc, (void *old, size_t bytes), (old, bytes))
COUNTED(mmap, (void *at, size_t bytes, int access, int flags, int file, long offset),
        (at, bytes, access, flags, file, offset))

static bool print(void *context, const char *text, size_t bytes) {
    size_t *at_first = context;
    if (!*at_first) *at_first = allocations;
    if (!allocations || allocations != *at_first) exit(3);
    return fwrite(text, 1, bytes, stdout) == bytes;
}

#define ANSWER(name)                                                             \
    name##_request name##_asked = name##_defaults();                             \
    name##_asked.max_tokens = 200, name##_asked.temperature = 1;                 \
    if (name##_generate(name, "Hello", 5, &name##_asked, print, &(size_t){0})) return 2; \
    puts("");

int main(int argc, char **argv) {
    first_handle *first;
    second_handle *second;
    if (argc != 3 || first_open(argv[1], NULL, &first) || second_open(argv[2], NULL, &second)) return 1;
    ANSWER(first)
    ANSWER(second)
    first_close(first);
    second_close(second);
}
