/* The JIT registries of a target that is not this process. */
#ifndef BKS_SPACE_SOURCES_REGISTRY_H
#define BKS_SPACE_SOURCES_REGISTRY_H

#include "base/claims.h"
#include "registry/lookup.h"
#include "space/target.h"

/* The state of bks_registry_source. */
typedef struct bks_remote_regions {
    uint64_t anchors[BKS_REGISTRY_MAX_COPIES];
    size_t anchor_count;
    uint64_t registries[BKS_REGISTRY_MAX_COPIES];
    size_t registry_count;
    bks_map by_record;
    bks_claims copied;
    struct bks_record_copy *copies;
} bks_remote_regions;

/* That source comes first. Naming it would link the heap into what a signal handler runs. */
static inline bks_remote_regions *bks_remote_regions_of(const bks_target *target) {
    return target->space.sources[0].state;
}

#endif
