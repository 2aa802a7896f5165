/* The chat of the `run` program: a turn for each line of standard input. It needs command.h. */

static bool write_out(void *context, const char *text, size_t bytes) {
    return write_text(context, text, bytes) && !fflush(context);
}

/* A text that grows, with a NUL after it. */
typedef struct {
    char *text;
    size_t bytes, room;
    bool has_failed;
} growing;

static bool append(growing *self, const char *text, size_t bytes) {
    if (self->bytes + bytes >= self->room) {
        size_t room = 2 * (self->bytes + bytes + 1);
        char *grown = realloc(self->text, room);
        if (!grown) return self->has_failed = true, false;
        self->text = grown;
        self->room = room;
    }
    memcpy(self->text + self->bytes, text, bytes);
    self->text[self->bytes += bytes] = 0;
    return true;
}

/* Prints a piece of the answer, and appends it to `context`. */
static bool write_and_keep(void *context, const char *text, size_t bytes) {
    return write_out(stdout, text, bytes) && append(context, text, bytes);
}

typedef struct {
    kcm_message *messages; /* it owns their texts */
    size_t count;
} conversation;

static void forget_from(conversation *self, size_t first) {
    while (self->count > first) free((char *)self->messages[--self->count].text);
}

/* Answers `question`, and keeps both unless that fails. */
static kcm_status take_turn(conversation *self, kcm_handle *handle, const kcm_request *request, const char *question) {
    size_t earlier = self->count;
    kcm_message *grown = realloc(self->messages, (earlier + 2) * sizeof *grown);
    if (!grown) return KCM_OUT_OF_MEMORY;
    self->messages = grown;
    growing asked = {0}, answer = {0};
    bool has_room = append(&asked, question, strlen(question)) && append(&answer, "", 0);
    grown[self->count++] = (kcm_message){asked.text, asked.bytes};
    kcm_status status = has_room ? kcm_chat(handle, grown, self->count, request, write_and_keep, &answer) : KCM_OK;
    if (!has_room || answer.has_failed) status = KCM_OUT_OF_MEMORY;
    grown[self->count++] = (kcm_message){answer.text, answer.bytes};
    if (status) forget_from(self, earlier);
    return status;
}

static char *trimmed(char *line) {
    if (!strncmp(line, "\xef\xbb\xbf", 3)) line += 3;
    line += strspn(line, " \t\r\n");
    for (size_t end = strlen(line); end && strchr(" \t\r\n", line[end - 1]);) line[--end] = 0;
    return line;
}

/* Gives false at the end of the input, or if memory is short. */
static bool read_line(growing *line) {
    line->bytes = 0;
    for (char next = 0; next != '\n' && read_bytes(stdin, &next, 1);)
        if (!append(line, &next, 1)) return false;
    return line->bytes;
}

static int converse(kcm_handle *handle, const kcm_request *request) {
    bool is_typed = is_terminal(stdin);
    conversation self = {0};
    growing line = {0};
    int code = 0;
    if (is_typed) fputs("/clear starts over, " WAY_OUT " leaves.\n", stderr);
    while (!code) {
        if (is_typed) fputs("> ", stderr);
        if (!read_line(&line)) break;
        const char *question = trimmed(line.text);
        if (!strcmp(question, "/exit")) break;
        if (!strcmp(question, "/clear")) {
            forget_from(&self, 0);
        } else if (*question) {
            kcm_status status = take_turn(&self, handle, request, question);
            /* At a terminal, a turn that fails is dropped and the chat goes on. */
            code = status ? fail(status) && !is_typed : end_output("\n");
        }
    }
    forget_from(&self, 0);
    free(self.messages);
    free(line.text);
    return line.has_failed ? fail(KCM_OUT_OF_MEMORY) : code;
}
