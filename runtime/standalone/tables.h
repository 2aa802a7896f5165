/* tokenizer.bin: 32-bit words, starting with the offset and the length of each table. Its checksum vouches for it. */
#ifndef KC_TABLES_H
#define KC_TABLES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Tables of rows are sorted by their first words. */
typedef enum {
    KC_SETTINGS,       /* kc_setting */
    KC_PRINTED_STARTS, /* for each token and one more, an offset in KC_PRINTED */
    KC_PRINTED,        /* bytes */
    KC_MERGES,         /* left, right, rank, joined */
    KC_BYTE_TOKENS,    /* for each byte */
    KC_SYMBOL_TOKENS,  /* character, token */
    KC_WHOLE_WORDS,    /* tokens in the order of their bytes, if such a word skips the merges */
    KC_ADDED,          /* offset in KC_SPELLINGS, length, token, kc_matching; in the order of their spellings */
    KC_ADDED_NORMALIZED,
    KC_TRIGGERS,       /* like KC_ADDED: words that change what the chat template writes */
    KC_ANSWER_TRIGGERS, /* the same for an earlier answer */
    KC_SPELLINGS,      /* bytes */
    KC_CLASSES,        /* first character, then two words with a bit for each set that it is in */
    KC_PATTERN_STARTS, /* for each pattern, its first row in KC_PATTERNS */
    KC_PATTERNS,       /* kc_opcode and three operands */
    KC_DECOMPOSITIONS, /* character, and its parts up to four or a zero */
    KC_COMBINING,      /* character, class */
    KC_COMPOSITIONS,   /* first, second, both */
    KC_PROMPT_PREFIX,  /* tokens */
    KC_END_TOKENS,
    KC_CHAT_HEAD,      /* a chat is these tokens, */
    KC_CHAT_BEFORE,    /* these bytes, the message, */
    KC_CHAT_AFTER,     /* these bytes, */
    KC_CHAT_TAIL,      /* and these tokens */
    KC_AFTER_QUESTION, /* between two messages stand bytes, then any tokens, and then bytes: three tables */
    KC_AFTER_ANSWER = KC_AFTER_QUESTION + 3,
    KC_ANSWER_CUT = KC_AFTER_ANSWER + 3, /* an earlier answer loses all up to the last of this word, */
    KC_TRIMMED_AFTER_CUT,                /* then these characters, */
    KC_TRIMMED_AT_START,                 /* and these at its ends */
    KC_TRIMMED_AT_END,
    KC_IMAGE_FIRST,    /* with images, a chat starts with the tokens up to the first placeholder, */
    KC_IMAGE_MORE,     /* these for each further image, */
    KC_IMAGE_REST,     /* these tokens */
    KC_IMAGE_BEFORE,   /* and these bytes */
    KC_MARK_ENDS,      /* where each of the texts around a view ends */
    KC_MARKS,          /* among these tokens */
    KC_PIECES,         /* like KC_ADDED: the tokens of WordPiece or Unigram */
    KC_SCORES,         /* Unigram's, as doubles: that of an unknown character, then each token's */
    KC_RESPELLINGS,    /* first character, kc_respelling, and a replacement's offset in KC_SPELLINGS and length */
    KC_CHARACTER_MAP   /* bytes: SentencePiece's */
} kc_table_name;

typedef enum {
    KC_IS_BYTE_LEVEL,
    KC_UNKNOWN_TOKEN,
    KC_FUSES_UNKNOWN,
    KC_COMPOSES,
    KC_PREPENDS_MARK, /* while normalizing */
    KC_MARKS_SPACES,  /* likewise */
    KC_MARKS_LATER,   /* between the added tokens */
    KC_PREFIXES_FIRST,
    KC_PREFIXES_OTHERS,
    KC_DROPS_SPACE,
    KC_HAS_CHAT,
    KC_HAS_DIALOGUE, /* chats of more than one turn */
    KC_SUBWORDS,     /* kc_subwords */
    KC_LONGEST_WORD, /* for WordPiece, in characters */
    KC_STRIPS_END,   /* these four are Unigram's */
    KC_JOINS_SPACES,
    KC_SPLITS_AT_SPACES,
    KC_GRAPHEME      /* the row in KC_PATTERNS that matches one */
} kc_setting;

typedef enum { KC_BPE, KC_WORD_PIECE, KC_UNIGRAM } kc_subwords;

typedef enum { KC_KEPT, KC_REPLACED, KC_SET_APART } kc_respelling;

typedef enum { KC_CONTROL = 1, KC_SINGLE_WORD = 2, KC_STRIPS_LEFT = 4, KC_STRIPS_RIGHT = 8 } kc_matching;

/* The first sets of characters. The patterns' own follow. */
enum { KC_SPACES, KC_WORD_CHARACTERS, KC_TRIMMED };

#define KC_NO_TOKEN UINT32_MAX

typedef struct {
    const uint32_t *words;
    size_t count; /* of words, or of bytes in a table of bytes */
} kc_table;

typedef struct {
    const uint8_t *start, *end;
} kc_text;

static inline kc_table kc_table_of(const uint32_t *file, kc_table_name name) {
    return (kc_table){file + file[2 * name], file[2 * name + 1]};
}

static inline kc_text kc_bytes_of(const uint32_t *file, kc_table_name name) {
    const uint8_t *start = (const uint8_t *)kc_table_of(file, name).words;
    return (kc_text){start, start + kc_table_of(file, name).count};
}

static inline uint32_t kc_setting_of(const uint32_t *file, kc_setting name) {
    return kc_table_of(file, KC_SETTINGS).words[name];
}

static inline kc_text kc_text_at(const char *text, size_t bytes) {
    return (kc_text){(const uint8_t *)text, bytes ? (const uint8_t *)text + bytes : (const uint8_t *)text};
}

static inline size_t kc_length(kc_text text) { return (size_t)(text.end - text.start); }

/* A row of the embedding that has no token prints nothing. */
static inline kc_text kc_printed(const uint32_t *file, uint32_t token) {
    kc_table starts = kc_table_of(file, KC_PRINTED_STARTS);
    const uint8_t *bytes = kc_bytes_of(file, KC_PRINTED).start;
    if (token + (size_t)1 >= starts.count) return (kc_text){bytes, bytes};
    return (kc_text){bytes + starts.words[token], bytes + starts.words[token + 1]};
}

/* The first of rows `low` to `high` whose spelling has at least `byte` at `depth`. */
static inline size_t kc_first_from(const uint32_t *rows, const uint8_t *spellings, size_t low, size_t high, size_t depth,
                                   int byte) {
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (rows[4 * middle + 1] <= depth || spellings[rows[4 * middle] + depth] < byte) low = middle + 1;
        else high = middle;
    }
    return low;
}

/* The rows of a table like KC_ADDED whose spellings start with the `depth` bytes given so far. */
typedef struct {
    const uint32_t *rows;
    const uint8_t *spellings;
    size_t low, high, depth;
} kc_search;

static inline kc_search kc_start_search(const uint32_t *file, kc_table_name name) {
    kc_table table = kc_table_of(file, name);
    return (kc_search){table.words, kc_bytes_of(file, KC_SPELLINGS).start, 0, table.count / 4, 0};
}

/* Takes one more byte, and gives the row that is spelled by those so far, or NULL. */
static inline const uint32_t *kc_narrow(kc_search *search, uint8_t byte) {
    search->low = kc_first_from(search->rows, search->spellings, search->low, search->high, search->depth, byte);
    search->high = kc_first_from(search->rows, search->spellings, search->low, search->high, search->depth++, byte + 1);
    const uint32_t *row = search->rows + 4 * search->low;
    return search->low < search->high && row[1] == search->depth ? row : NULL;
}

/* The row of the longest spelling that `text` completes, or NULL. */
static inline const uint32_t *kc_longest(kc_search search, kc_text text) {
    const uint32_t *found = NULL;
    for (const uint8_t *at = text.start; at < text.end && search.low < search.high; at++) {
        const uint32_t *row = kc_narrow(&search, *at);
        if (row) found = row;
    }
    return found;
}

/* The last row whose first `keys` words (1 or 2) are at most these, or NULL. */
static inline const uint32_t *kc_row_up_to(kc_table table, size_t width, int keys, uint32_t first, uint32_t second) {
    size_t low = 0, high = table.count / width;
    while (low < high) {
        size_t middle = (low + high) / 2;
        const uint32_t *row = table.words + middle * width;
        if (row[0] < first || (row[0] == first && (keys == 1 || row[1] <= second))) low = middle + 1;
        else high = middle;
    }
    return low ? table.words + (low - 1) * width : NULL;
}

static inline const uint32_t *kc_row(kc_table table, size_t width, int keys, uint32_t first, uint32_t second) {
    const uint32_t *row = kc_row_up_to(table, width, keys, first, second);
    return row && row[0] == first && (keys == 1 || row[1] == second) ? row : NULL;
}

#endif
