#include "registry/local.h"

static const bks_registry_region *find_nearest(bks_registry_header *registry, uint64_t address,
                                               bks_registry_side side, bks_pin *pin) {
    bks_lookup lookup = bks_lookup_begin(registry);
    const bks_registry_search search = {&bks_registry_local_memory, &lookup.guard, side};
    uint64_t record;
    bks_status status;
    do
        status = bks_registry_nearest(&search, bks_address(&registry->root), address, &record);
    while (bks_lookup_again(&lookup));
    if (status != BKS_OK)
        bks_registry_unpin(lookup.pin);
    *pin = status == BKS_OK ? lookup.pin : (bks_pin){0};
    return status == BKS_OK ? bks_pointer(record) : NULL;
}

const bks_registry_region *bks_registry_find_local(uint64_t address, bks_pin *pin) {
    for (bks_registry_header *r = bks_registry_first(); r; r = bks_registry_next(r)) {
        if (!bks_atomic_load(&r->root))
            continue;
        const bks_registry_region *region = find_nearest(r, address, BKS_AT_OR_BELOW, pin);
        if (region && address - region->start < region->code_size)
            return region;
        bks_registry_unpin(*pin);
    }
    *pin = (bks_pin){0};
    return NULL;
}

const bks_registry_region *bks_registry_first_from(bks_registry_header *registry, uint64_t address,
                                                   bks_pin *pin) {
    return find_nearest(registry, address, BKS_AT_OR_ABOVE, pin);
}
