/* What a profile needs of this machine, beyond the command's host.h. */
#ifndef BACKSTAIR_TOOL_PROFILE_SYSTEM_H
#define BACKSTAIR_TOOL_PROFILE_SYSTEM_H

#include "base/error.h"
#include "profile/tally.h"

typedef struct host_request {
    uint64_t pid;
    char **program; /* in place of the pid, or NULL */
    uint64_t rate;  /* in hertz, or 0 for the default */
    uint64_t milliseconds;
    uint32_t stack_size;
    bool keeps_stdout; /* for the profile, so a program must not write there */
} host_request;

enum { HOST_SNAPSHOT_RATE = 100 };

/* Samples a running process or a new one until it ends, the time is up, or Ctrl-C. Returns EXIT_*.
 */
int host_sample(tally *t, const host_request *request);

/* These give NULL and errno on failure. The second is for a path that a target names: it opens
 * only a regular file, for reading. */
FILE *host_open(const char *path, const char *mode);
FILE *host_open_regular(const char *path);

/* "-" is the standard input. Where the host can, a compressed file is unpacked first. Reading from
 * the result gives way to Ctrl-C. */
bks_status host_open_input(const char *path, FILE **file, bks_error *error);

void host_remove(const char *path);
bool host_seek(FILE *file, uint64_t offset);

typedef struct host_file {
    bool is_regular;
    uint64_t size;
    uint64_t modified; /* in nanoseconds since 1970 */
} host_file;

host_file host_describe(FILE *file);

/* Gives nothing if it cannot. A part that is released takes no memory until it is read again. */
bks_span host_map(FILE *file, uint64_t size);
void host_release(bks_span part);
void host_unmap(bks_span bytes);

/* From now on, what is cut off a mapped file reads as zeros instead of ending the command. The
 * second says whether that has happened. */
void host_survive_truncation(void);
bool host_met_truncation(void);

/* This kernel's, or nothing. */
bks_span host_vdso(void);

#endif
