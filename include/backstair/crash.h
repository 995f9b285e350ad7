/* A ready crash handler, which prints a trace through JIT frames without allocating. */
#ifndef BACKSTAIR_CRASH_H
#define BACKSTAIR_CRASH_H

#include <backstair/base.h>

BKS_BEGIN_DECLS

typedef struct bks_crash_options {
    size_t size;
    int descriptor; /* where to print; 0 stands for stderr */
    /* Optional, and must be signal-safe, as bks_libdw_demangle() is. Returns false to leave the
     * name as it is. */
    bool (*demangle)(const char *name, char *buffer, size_t capacity);
} bks_crash_options;

/* On SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP or SIGSYS, prints the thread's stack, puts
 * back the signal's earlier action and lets it take the signal. On Windows it is the filter of
 * unhandled exceptions, and passes them on likewise. It also prepares the calling thread. `options`
 * may be NULL. A second call changes only the options. Exclusive. */
BKS_API bks_status bks_crash_handler_install(const bks_crash_options *options, bks_error *error);

/* Gives the calling thread a spare stack until it exits, unless it has one. Without that, no
 * handler can run when the thread's own stack overflows. Thread-safe. */
BKS_API bks_status bks_crash_prepare_thread(bks_error *error);

/* Prints the stack as the handler does: from a ucontext_t or Windows CONTEXT, or from the caller if
 * `context` is NULL. `options` may be NULL. Signal-safe. */
BKS_API void bks_print_stack(const void *context, const bks_crash_options *options);

BKS_END_DECLS
#endif
