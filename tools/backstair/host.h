/* What the command needs of its operating system. */
#ifndef BACKSTAIR_TOOL_HOST_H
#define BACKSTAIR_TOOL_HOST_H

#include "cli.h"

/* Prepares the standard streams, and returns the arguments as UTF-8. */
char **host_start(char **arguments);

bool host_is_terminal(FILE *stream);

bool host_is_folder(const char *path);

/* A clock that never goes back. */
uint64_t host_milliseconds(void);
void host_sleep(uint64_t milliseconds);

/* From now on the first Ctrl-C is only noted, and cuts a sleep short where the host can. */
void host_catch_interrupt(void);
bool host_was_interrupted(void);

#endif
