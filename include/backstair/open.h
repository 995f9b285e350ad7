/* The built-in targets. Close each with bks_target_destroy(). */
#ifndef BACKSTAIR_OPEN_H
#define BACKSTAIR_OPEN_H

#include <backstair/target.h>

BKS_BEGIN_DECLS

enum {
    /* Read a process's memory and modules as they are now, and neither stop it nor list its
     * threads. For a caller that traces the process itself and has its registers. */
    BKS_OPEN_NO_STOP = 1,
    /* The caller will walk the threads, and not list the JIT regions. A process whose JIT is large
     * and busy is then stopped for less time, and a list of its regions may fail. */
    BKS_OPEN_STACKS_ONLY = 2
};

typedef struct bks_open_options {
    size_t size;
    unsigned flags;            /* BKS_OPEN_* */
    const char *executable;    /* the program, where the dump does not name it */
    const char *sysroot;       /* put before the paths that the dump names */
    const char *const *search; /* more folders of binaries */
    size_t search_count;
} bks_open_options;

/* In each, `options` may be NULL, and is copied. Thread-safe. */

/* Takes a snapshot of every thread of another process, which then runs on as it was. */
BKS_API bks_status bks_target_open_process(uint64_t pid, const bks_open_options *options,
                                           bks_target **target, bks_error *error);

BKS_API bks_status bks_target_open_core(const char *path, const bks_open_options *options,
                                        bks_target **target, bks_error *error);

BKS_API bks_status bks_target_open_minidump(const char *path, const bks_open_options *options,
                                            bks_target **target, bks_error *error);

BKS_END_DECLS
#endif
