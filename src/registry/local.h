/* Reading the registries of this process while their writers work. Signal-safe. */
#ifndef BKS_REGISTRY_LOCAL_H
#define BKS_REGISTRY_LOCAL_H

#include "os/anchor.h"
#include "registry/pin.h"

static inline bks_registry_header *bks_registry_first(void) {
    return bks_pointer(bks_atomic_load(&bks_anchor.first));
}

static inline bks_registry_header *bks_registry_next(const bks_registry_header *registry) {
    return bks_pointer(bks_atomic_load(&registry->next));
}

/* The region that holds `address`, pinned; or NULL, and no pin. */
const bks_registry_region *bks_registry_find_local(uint64_t address, bks_pin *pin);

/* The same for the first region of one registry that starts at or above `address`. */
const bks_registry_region *bks_registry_first_from(bks_registry_header *registry, uint64_t address,
                                                   bks_pin *pin);

/* The header's field has no name of its own, since `reserved` is part of the API. */
static inline uint64_t *bks_registry_overlays(bks_registry_header *registry) {
    return &registry->reserved[0];
}

/* Each rises when rules that were cached for some code may no longer hold. */
typedef struct bks_registry_changes {
    uint64_t retirements; /* of any region */
    uint64_t overlays;    /* regions that were put over an image's code */
} bks_registry_changes;

static inline bks_registry_changes bks_registry_count_changes(void) {
    bks_registry_changes sums = {0, 0};
    for (bks_registry_header *r = bks_registry_first(); r; r = bks_registry_next(r)) {
        sums.retirements += bks_atomic_load(&r->retirements);
        sums.overlays += bks_atomic_load(bks_registry_overlays(r));
    }
    return sums;
}

/* It rises when code may have gained a table. */
static inline uint64_t bks_registry_count_commits(void) {
    uint64_t sum = 0;
    for (bks_registry_header *r = bks_registry_first(); r; r = bks_registry_next(r))
        sum += bks_atomic_load(&r->commits);
    return sum;
}

#endif
