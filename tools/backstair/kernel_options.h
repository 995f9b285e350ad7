/* The options that only kernel dumps take. */
#ifndef BACKSTAIR_TOOL_KERNEL_OPTIONS_H
#define BACKSTAIR_TOOL_KERNEL_OPTIONS_H

#include <backstair/kernel.h>
#include <backstair/open.h>

#include "cli.h"

extern const cli_option kernel_options[];

/* bks_target_open(), with what those options said. */
bks_status kernel_options_open(const char *path, bks_open_options common, bks_target **target,
                               bks_error *error);

#endif
