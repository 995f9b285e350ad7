/* A publisher that appends to a file named after the process, which all JITs and all copies of the
 * library share. The file stays open, so that it is emptied at most once. */
#ifndef BKS_PUBLISH_LINUX_PERF_FILE_H
#define BKS_PUBLISH_LINUX_PERF_FILE_H

#include <sys/types.h>

#include "base/writer.h"
#include "jit/publisher.h"

typedef struct bks_perf_file {
    bks_unload_hook hook;        /* first, so that it leads to the rest */
    uint32_t flag;               /* its publisher's */
    const char *prefix, *suffix; /* around the pid */
    /* Appends what the file says of a region. */
    void (*describe)(const bks_jit_options *options, const bks_registry_region *record,
                     bks_writer *out);
    /* Optional: the first bytes of an empty file. Such a file is also mapped as code, which is how
     * perf hears of it. */
    void (*write_header)(bks_writer *out);
    /* Optional: finishes bytes that are about to be appended at `offset`. */
    void (*place)(bks_writer *bytes, uint64_t offset);

    char *folder;
    int descriptor;
    dev_t device;
    ino_t inode;
    pid_t owner; /* the process that opened it, or 0 */
    void *marker;
    bks_writer pending;
} bks_perf_file;

/* The first JIT to open a file chooses its folder. */
bks_status bks_perf_file_open(bks_perf_file *file, const char *folder,
                              const bks_jit_options *options, void **state, bks_error *error);

/* The rest of a bks_publisher. */
void bks_perf_file_close(void *state);
bks_status bks_perf_file_add(void *state, const bks_registry_region *record, void **slot,
                             bks_error *error);
void bks_perf_file_remove(void *state, const bks_registry_region *record, void **slot);
void bks_perf_file_finish(void *state);
void bks_perf_file_fork(void *state, bks_fork_phase phase);

#define BKS_PERF_FILE_PUBLISHER(publish, opener)                                                   \
    {.flag = (publish),                                                                            \
     .open = (opener),                                                                             \
     .close = bks_perf_file_close,                                                                 \
     .add = bks_perf_file_add,                                                                     \
     .remove = bks_perf_file_remove,                                                               \
     .finish = bks_perf_file_finish,                                                               \
     .fork = bks_perf_file_fork}

/* Writes text without its NUL, and with control characters as \xNN. */
void bks_write_printable(bks_writer *out, const char *text);

#endif
