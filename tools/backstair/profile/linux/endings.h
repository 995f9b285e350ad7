/* The signals that end a profile in good order: Ctrl-C, SIGTERM and a terminal's hangup. */
#ifndef BACKSTAIR_TOOL_PROFILE_LINUX_ENDINGS_H
#define BACKSTAIR_TOOL_PROFILE_LINUX_ENDINGS_H

#include <stdbool.h>

/* From now on host_was_interrupted() tells of each. Unless `restarts_calls`, it also makes a call
 * that is waiting fail. */
void endings_catch(bool restarts_calls);

#endif
