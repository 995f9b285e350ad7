/* BKS_BACKING_DLL: an arena whose regions Windows loads as images, each with a PDB. */
#ifndef BKS_DLL_ARENA_H
#define BKS_DLL_ARENA_H

#include "jit/arena.h"

/* Fails with BKS_ERROR_UNSUPPORTED on other systems. `options` lasts for this call only. */
bks_status bks_dll_arena_create(const bks_jit_options *options, bks_arena **arena,
                                bks_error *error);

#endif
