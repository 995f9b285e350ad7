/* This copy's registry. Hold the writers' lock, except for bks_registry_open(). */
#ifndef BKS_REGISTRY_WRITER_H
#define BKS_REGISTRY_WRITER_H

#include "base/error.h"
#include "registry/tree.h"

/* Creates the registry on the first call, and links it to those of other copies. It takes the
 * loader's lock, so the writers' lock must not be held. Thread-safe. */
bks_status bks_registry_open(bks_error *error);

/* Leaves the registry, which must be empty, to a copy that is loaded later. */
void bks_registry_close(void);

/* One that no region of this registry has had. */
uint64_t bks_registry_new_id(void);

/* The region that holds `address`, or NULL. */
const bks_registry_region *bks_registry_holder(uint64_t address);

/* Gives BKS_ERROR_OVERLAP if a region holds any part of the range. */
bks_status bks_registry_check_free(uint64_t start, uint64_t size, bks_error *error);

/* Returns false if memory runs out. */
bool bks_registry_add(const bks_registry_region *region);

/* Unlinks `region`, and frees `allocation` (from base/pool.h), which holds it, once no reader can.
 * It begins with room for a bks_garbage. Never fails. */
void bks_registry_remove(const bks_registry_region *region, void *allocation);

/* The freeing alone, for a region that was removed with a NULL `allocation`. */
void bks_registry_discard(const bks_registry_region *region, void *allocation);

/* Frees any other allocation in the same way, for indexes that readers pin the registry for. */
void bks_registry_defer(void *allocation, size_t size);

/* NULL before bks_registry_open(). Signal-safe. */
bks_registry_header *bks_registry_ours(void);

/* Frees what readers have let go of. Never waits for them. */
void bks_registry_collect(void);

/* In a forked child: drops the counted pins of threads that no longer exist. */
void bks_registry_forget_readers(void);

#endif
