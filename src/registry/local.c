#include "registry/local.h"

#include "registry/lookup.h"

const bks_registry_region *bks_registry_find_local(uint64_t address, bks_pin *pin) {
    for (bks_registry_header *r = bks_registry_first(); r; r = bks_registry_next(r)) {
        if (!bks_atomic_load(&r->root))
            continue;
        *pin = bks_registry_pin(r);
        uint64_t record;
        bks_registry_region region;
        if (bks_registry_find(&bks_registry_local_memory, bks_address(r), address, &record,
                              &region) == BKS_OK)
            return bks_pointer(record);
        bks_registry_unpin(*pin);
    }
    *pin = NULL;
    return NULL;
}
