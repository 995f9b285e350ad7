/* BKS_BACKING_SHARED_OBJECT: an arena whose regions the dynamic linker loads as libraries. */
#ifndef BKS_SHARED_OBJECT_ARENA_H
#define BKS_SHARED_OBJECT_ARENA_H

#include "jit/arena.h"

/* Fails with BKS_ERROR_UNSUPPORTED on Windows. `options` lasts for this call only. */
bks_status bks_shared_object_arena_create(const bks_jit_options *options, bks_arena **arena,
                                          bks_error *error);

#endif
