/* Opens "PID | FILE", telling the kinds of dump apart by their content. */
#ifndef BACKSTAIR_TOOL_OPEN_H
#define BACKSTAIR_TOOL_OPEN_H

#include <backstair/open.h>

#include "cli.h"

typedef struct input_file {
    const char *path;
    uint8_t head[4096]; /* the first bytes, and then zeros */
    size_t head_size;
} input_file;

/* A kind of dump beyond plain cores and minidumps. Each is asked before those are tried. */
typedef struct input_kind {
    const cli_option *options; /* offered under CLI_EVERY_INPUT; or NULL */
    const char *target_kind;   /* the only bks_target_kind() that those options suit */
    bool (*claims)(const input_file *file);
    bks_status (*open)(const input_file *file, const bks_open_options *options, bks_target **target,
                       bks_error *error);
} input_kind;

/* The tables of options that opening takes, and then NULL. */
const cli_option *open_options_at(size_t index);

/* What those options said. */
bks_open_options open_settings(void);

/* An operand of digits alone is a pid; write ./123 for a file of that name. */
bool open_is_pid(const char *operand);

/* These return EXIT_DONE, or print why not and return the exit status. `flags` are BKS_OPEN_*. */
int open_peek(const char *path, input_file *file);
int open_target(const char *operand, unsigned flags, bks_target **target);

/* Writes the JSON member "target". */
void open_describe_json(const bks_target *target);

/* Prints the target's warnings to stderr. */
void open_print_warnings(bks_target *target);

#endif
