/* Adds the command's flags to the advice that ends a library's message. */
#ifndef BACKSTAIR_TOOL_HINTS_H
#define BACKSTAIR_TOOL_HINTS_H

/* What to print after `message`, such as " (--exe)". Often "". */
const char *hint_for(const char *message);

#endif
