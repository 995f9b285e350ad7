/* What bks_object_commit() and bks_object_load() share. */
#ifndef BKS_JIT_OBJECT_HANDLE_H
#define BKS_JIT_OBJECT_HANDLE_H

#include "object/object.h"

/* One allocation, but for `exports`. */
struct bks_object {
    bks_jit *jit;
    struct bks_object_exports *exports; /* for free(); NULL unless we have loaded it */
    size_t count;
    bks_region regions[];
};

/* Takes the caller's options into *ours, and opens their object, which must be for this CPU. */
bks_status bks_object_open(const bks_object_options *options, bks_object_options *ours,
                           bks_object_file *file, bks_error *error);

#endif
