/* For crashes: a ready handler, which prints a trace through JIT frames without allocating, and
 * what a crash reporter of your own must add to its dumps. */
#ifndef BACKSTAIR_CRASH_H
#define BACKSTAIR_CRASH_H

#include <backstair/target.h>

BKS_BEGIN_DECLS

typedef struct bks_crash_options {
    size_t size;
    int descriptor; /* where to print; 0 stands for stderr */
    /* Optional, and must be signal-safe, as bks_libdw_demangle() is. It must return, and false
     * leaves the name as it is. */
    bool (*demangle)(const char *name, char *buffer, size_t capacity);
    /* Optional: a Windows HANDLE to print to, in place of `descriptor`, which means nothing to a
     * library that has another C runtime than yours. Other systems refuse it. */
    void *handle;
} bks_crash_options;

/* On SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP or SIGSYS, prints the thread's stack, puts
 * back the signal's earlier action and lets it take the signal. On Windows it is the filter of
 * unhandled exceptions, and passes them on likewise. It also prepares the calling thread. `options`
 * may be NULL. A second call changes only the options. Exclusive, for the handler. */
BKS_API bks_status bks_crash_install_handler(const bks_crash_options *options, bks_error *error);

/* Gives the calling thread a spare stack until it exits, unless it has one. Without that, no
 * handler can run when the thread's own stack overflows. Thread-safe. */
BKS_API bks_status bks_crash_prepare_thread(bks_error *error);

/* Prints the stack as the handler does: from a ucontext_t or Windows CONTEXT, or from the caller if
 * `context` is NULL. `options` may be NULL, and are ignored if the handler would refuse them.
 * Signal-safe. */
BKS_API void bks_crash_print_stack(const void *context, const bks_crash_options *options);

typedef bks_status (*bks_range_visitor)(void *context, uint64_t address, uint64_t size);

/* A small minidump holds stacks but not the heap, where JIT regions are described. This visits the
 * memory that a dump needs in order to show JIT frames with their names and lines: the registry,
 * and each region's record and code. No thread may commit or retire between this call and
 * the copying, so make it while the others are suspended.
 *
 * `target` is bks_target_self(), or another process for a reporter that runs outside it.
 * As its target. */
BKS_API bks_status bks_crash_each_range(bks_target *target, bks_range_visitor visit, void *context);

BKS_END_DECLS
#endif
