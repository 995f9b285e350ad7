/* Reads a registry through bks_memory, in this process or any other. Every loop is bounded, so the
 * bytes may be hostile. Signal-safe if `memory` is. */
#ifndef BKS_REGISTRY_LOOKUP_H
#define BKS_REGISTRY_LOOKUP_H

#include <backstair/registry_format.h>

#include "base/error.h"
#include "base/memory.h"

enum {
    BKS_REGISTRY_MAX_COPIES = 64,
    BKS_REGISTRY_MAX_RECORD = 1 << 30,
    BKS_REGISTRY_MAX_REGIONS = 1 << 26
};

/* This process's memory, unchecked. Words are loaded atomically. */
extern const bks_memory bks_registry_local_memory;

/* The address of the region with the greatest start that is at most `address`, in the tree under
 * the link at `root`. Gives BKS_ERROR_NOT_FOUND if there is none. */
bks_status bks_registry_floor(const bks_memory *memory, uint64_t root, uint64_t address,
                              uint64_t *record);

/* The region that holds `address`: its record's address and header. */
bks_status bks_registry_find(const bks_memory *memory, uint64_t registry, uint64_t address,
                             uint64_t *record, bks_registry_region *region);

/* Visits each record's address in order of start. Anything but BKS_OK ends the visit. */
bks_status bks_registry_each(const bks_memory *memory, uint64_t registry,
                             bks_status (*visit)(void *context, uint64_t record), void *context);

#endif
