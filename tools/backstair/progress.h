/* Progress on stderr, for work that has taken over half a second: one line that is redrawn on a
 * terminal, and elsewhere one line for each download. */
#ifndef BACKSTAIR_TOOL_PROGRESS_H
#define BACKSTAIR_TOOL_PROGRESS_H

#include "cli.h"

/* Fits bks_symbolizer_options.progress. A NULL `context` stands for work that a log can do without.
 * `total` is 0 if it is unknown. */
void progress_report(void *context, const char *what, uint64_t done, uint64_t total);

/* Removes the line from a terminal. */
void progress_clear(void);

#endif
