/* A target's warnings on stderr. */
#ifndef BACKSTAIR_TOOL_WARNINGS_H
#define BACKSTAIR_TOOL_WARNINGS_H

#include <backstair/symbol.h>

#include "cli.h"

/* Those of both, as a list to deinit. `symbolizer` may be NULL. */
cli_list warnings_collect(bks_target *target, const bks_symbolizer *symbolizer);

/* Of many that differ only in a file's name or a number, it prints the first and the others' names.
 */
void warnings_print(bks_target *target, const bks_symbolizer *symbolizer);

#endif
