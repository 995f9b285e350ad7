/* Commands, their options, and how they fail. */
#ifndef BACKSTAIR_TOOL_CLI_H
#define BACKSTAIR_TOOL_CLI_H

#include "base/array.h"
#include "base/error.h"

enum { EXIT_DONE = 0, EXIT_BAD_INPUT = 1, EXIT_USAGE = 2, EXIT_WRONG_FRAME = 3 };

/* A table of options ends with {0}. Both "--name VALUE" and "--name=VALUE" are accepted. */
typedef struct cli_option {
    const char *name;  /* such as "--at" */
    const char *value; /* such as "ADDRESS", or NULL if it takes none */
    const char *help;
    /* Returns NULL, or what the value should have been, such as "a number". */
    const char *(*store)(const char *text, void *destination);
    void *destination;
} cli_option;

typedef struct cli_number {
    uint64_t value;
    bool given;
} cli_number;

/* The values of an option that may be repeated. */
typedef bks_writer cli_list;
#define CLI_ITEMS(list) BKS_ITEMS(list, const char *)
#define CLI_COUNT(list) BKS_ITEM_COUNT(list, const char *)

const char *cli_store_flag(const char *text, void *destination);   /* bool */
const char *cli_store_text(const char *text, void *destination);   /* const char * */
const char *cli_store_number(const char *text, void *destination); /* cli_number */
const char *cli_store_list(const char *text, void *destination);   /* cli_list */

/* Decimal, or hexadecimal after 0x. */
bool cli_parse_number(const char *text, uint64_t *value);

enum {
    CLI_JSON = 1,            /* takes --json, which sets cli_json */
    CLI_OPENS = 2,           /* takes the options of open_target() */
    CLI_RUNS_PROGRAM = 4,    /* its first operand ends the options, and more may follow */
    CLI_KERNEL = 8,          /* with CLI_OPENS: takes those for kernel dumps too */
    CLI_MAY_RUN_PROGRAM = 16 /* what follows "--" is a program, which sets cli_has_program */
};

typedef struct cli_command {
    const char *name;
    const char *operands; /* such as "PID | FILE" */
    const char *summary;  /* one line */
    const char *examples; /* whole lines, each indented by two spaces */
    unsigned flags;       /* CLI_* */
    const cli_option *options;
    /* `operands` holds exactly one, unless it is a program, and then NULL. Returns EXIT_*. */
    int (*run)(char **operands);
} cli_command;

extern bool cli_json, cli_has_program;

/* Parses the arguments that follow the command's name, and runs it. */
int cli_run(const cli_command *command, char **arguments);

/* Whether the command that is running has this option. */
bool cli_takes(const char *name);

/* The name of an option of `table` that was given, or NULL. */
const char *cli_first_given(const cli_option *table);

/* These print one escaped line to stderr. They return EXIT_BAD_INPUT and EXIT_USAGE. */
int cli_fail(const char *format, ...) BKS_PRINTF(1, 2);
int cli_usage_error(const char *format, ...) BKS_PRINTF(1, 2);
void cli_warn(const char *format, ...) BKS_PRINTF(1, 2);

/* Ends the program with a message if a write to stdout has failed. */
void cli_check_output(void);

/* These end the program with a message if memory runs out. The first otherwise returns `memory`,
 * the second is realloc() of `count` items, and the third adds a zeroed item to an array and
 * returns it. */
void *cli_allocated(void *memory);
void *cli_resize(void *memory, size_t count, size_t size);
void *cli_append(bks_writer *array, size_t item_size);

#endif
