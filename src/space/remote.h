/* A target that is not this process, and the copies that we keep of its bytes. */
#ifndef BKS_SPACE_REMOTE_H
#define BKS_SPACE_REMOTE_H

#include "base/claims.h"
#include "base/map.h"
#include "registry/lookup.h"
#include "space/target.h"

typedef struct bks_remote_regions {
    uint64_t anchors[BKS_REGISTRY_MAX_COPIES];
    size_t anchor_count;
    uint64_t registries[BKS_REGISTRY_MAX_COPIES];
    size_t registry_count;
    bks_map by_record;
    bks_claims copied;
    struct bks_record_copy *copies;
} bks_remote_regions;

typedef struct bks_remote {
    bks_target target;
    bks_remote_regions regions;
    bks_map indexes;
    bks_writer views[BKS_VIEW_LIFETIME + 1];
    size_t next_view;
} bks_remote;

bks_status bks_remote_find_region(bks_target *target, uint64_t pc, bks_module *module,
                                  bks_pin *pin);
bks_status bks_remote_each_region(bks_target *target, bks_module_visitor visit, void *context,
                                  bks_error *error);

/* Drops the copies, and keeps the anchors. */
void bks_remote_forget_regions(bks_remote_regions *regions);

#endif
