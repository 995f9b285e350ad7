/* Freeing what has been unlinked, once no reader can be in it. Hold the writers' lock. */
#ifndef BKS_REGISTRY_GARBAGE_H
#define BKS_REGISTRY_GARBAGE_H

#include "registry/tree.h"

typedef enum bks_garbage_kind {
    BKS_FROM_MALLOC,
    BKS_FROM_POOL,
    BKS_GARBAGE_KINDS
} bks_garbage_kind;

/* Overwrites the bks_garbage that `allocation` begins with. Accepts NULL, and never fails. */
void bks_garbage_add(bks_garbage_kind kind, void *allocation, size_t size);

/* Frees what the readers of `registry` have let go of. Never waits for them. */
void bks_garbage_collect(bks_registry_header *registry);

#endif
