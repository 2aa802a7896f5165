/* What the `run` programs ask of the system. All text is UTF-8, on Windows too. It is no part of the library. */
#ifndef KC_PROCESS_H
#define KC_PROCESS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#ifdef _WIN32
#define WAY_OUT "/exit"
#else
#define WAY_OUT "Ctrl-D"
#endif

/* Comes first in main, and gives the arguments to use. */
char **start_process(char **argv);
/* For the caller to free; NULL if it is unknown. */
char *program_folder(const char *program);
uint64_t seed_from_clock(void);

FILE *open_to_read(const char *path);
bool is_terminal(FILE *file);
/* Gives fewer only at the end or on an error. */
size_t read_bytes(FILE *file, char *bytes, size_t count);
/* The text must end with a whole character. */
bool write_text(FILE *file, const char *text, size_t bytes);

#endif
