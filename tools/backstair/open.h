/* Opens "PID | FILE". */
#ifndef BACKSTAIR_TOOL_OPEN_H
#define BACKSTAIR_TOOL_OPEN_H

#include <backstair/open.h>

#include "cli.h"

extern const cli_option open_options[];

/* The values of --search and --sysroot, for a command that takes no more of those options. */
extern cli_list open_search;
extern const char *open_sysroot;

/* Warns of any that is no folder. */
void open_check_folders(void);

/* What those options said. */
bks_open_options open_settings(void);

/* An operand of digits alone is a pid; write ./123 for a file of that name. */
bool open_is_pid(const char *operand);

/* Returns EXIT_DONE, or prints why not and returns the exit status. `flags` are BKS_OPEN_*. */
int open_target(const char *operand, unsigned flags, bks_target **target);

/* The same for a file that has failed as something else, which is reported if it is no dump. */
int open_target_or_fail(const char *operand, unsigned flags, const bks_error *if_no_dump,
                        bks_target **target);

/* For a command with KERNEL_PROCESS_OPTION, whose empty list would seem to speak of every task. */
void open_warn_if_kernel(bks_target *target);

/* For a command with KERNEL_PROCESS_OPTION, in place of bks_target_destroy(). */
void open_close(bks_target *target);

/* Writes the JSON member "target". */
void open_describe_json(bks_target *target);

/* Prints the target's warnings to stderr. */
void open_print_warnings(bks_target *target);

#endif
