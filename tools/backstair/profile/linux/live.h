/* Profiles by perf events, which never stop a process. There is one such profile at a time. */
#ifndef BACKSTAIR_TOOL_PROFILE_LINUX_LIVE_H
#define BACKSTAIR_TOOL_PROFILE_LINUX_LIVE_H

#include "profile/system.h"

/* `pid` is that of a held program if the request has one. Returns 0, or an errno value; then call
 * nothing else. */
int live_begin(tally *t, const host_request *request, uint32_t pid);

/* Waits for a while, but not past `deadline`, and counts the next batch of samples if it is due. */
void live_advance(uint64_t deadline);

/* Counts the last samples. */
void live_stop(void);

/* Names the frames. */
void live_finish(void);

#endif
