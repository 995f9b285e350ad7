/* Hearing of this process's fatal signals or unhandled exceptions. */
#ifndef BKS_OS_CRASH_H
#define BKS_OS_CRASH_H

#include "base/error.h"

typedef struct bks_os_crash {
    const char *cause; /* such as "SIGSEGV", or NULL */
    uint32_t code;     /* the signal's number or the exception's code */
    uint64_t thread;
    bool has_address;
    uint64_t address;
    const void *context;
} bks_os_crash;

/* `report` runs in one thread at a time. The crash then takes the course that it had before.
 * Exclusive. */
bks_status bks_os_catch_crashes(void (*report)(const bks_os_crash *crash), bks_error *error);

/* Makes room for `report` to run when the calling thread's stack is full. Thread-safe. */
bks_status bks_os_prepare_crash_stack(bks_error *error);

/* Writes what it can to `handle`, which only Windows has, or else to `descriptor`, and ignores
 * failure. Signal-safe, but may change errno. */
void bks_os_write_fully(void *handle, int descriptor, const char *bytes, size_t size);

#endif
