/* The exception unwinders of this process. There may be two: the one that the program links, and
 * the libgcc_s that glibc loads for backtrace() and pthread_cancel(). */
#ifndef BKS_PUBLISH_LINUX_RUNTIMES_H
#define BKS_PUBLISH_LINUX_RUNTIMES_H

#include <stdbool.h>
#include <stddef.h>

enum { BKS_MAX_RUNTIMES = 2 };

typedef enum bks_runtime_kind {
    BKS_RUNTIME_LIST, /* libgcc up to 12: takes sections, and searches a list of them */
    BKS_RUNTIME_TREE, /* libgcc from 13: takes sections, and keeps them in a B-tree */
    BKS_RUNTIME_FDE   /* LLVM's libunwind: takes one FDE at a time */
} bks_runtime_kind;

/* libgcc's `struct object`, whose size is fixed by its ABI. */
typedef struct bks_gcc_object {
    void *first_pc; /* all ones until a search has sorted the object */
    void *private_fields[4];
    void *next;
} bks_gcc_object;

typedef struct bks_runtime {
    bks_runtime_kind kind;
    void (*add)(const void *frames);
    void (*remove)(const void *frames);
    const void *(*find)(const void *pc, void *bases);
    void (*add_section)(const void *frames, bks_gcc_object *object);
    void (*add_table)(const void *table, bks_gcc_object *object);
    void *(*remove_object)(const void *frames_or_table);
} bks_runtime;

typedef struct bks_runtimes {
    bks_runtime all[BKS_MAX_RUNTIMES];
    size_t count;
} bks_runtimes;

/* Loads libgcc_s, and says whether there is any unwinder. The writers' lock must not be held for
 * the first call. Thread-safe. */
bool bks_load_runtimes(void);

/* Does that, and tells them apart. From then on libgcc 12 takes a lock in every search, so leave
 * this until there is something to publish. Thread-safe. */
const bks_runtimes *bks_find_runtimes(void);

#endif
