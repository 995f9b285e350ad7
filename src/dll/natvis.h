/* The Natvis files of a JIT. */
#ifndef BKS_DLL_NATVIS_H
#define BKS_DLL_NATVIS_H

#include "base/array.h"
#include "image/pdb/builder.h"
#include "jit/arena.h"

/* How the arena of BKS_BACKING_DLL begins. */
typedef struct bks_dll_arena_head {
    bks_arena arena;
    bks_writer natvis; /* bks_pdb_attachment[] */
} bks_dll_arena_head;

void bks_natvis_deinit(bks_writer *natvis);

#endif
