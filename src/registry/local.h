/* Reading the registries of this process while their writers work. Signal-safe. */
#ifndef BKS_REGISTRY_LOCAL_H
#define BKS_REGISTRY_LOCAL_H

#include "base/arithmetic.h"
#include "base/atomic.h"
#include "os/anchor.h"

static inline bks_registry_header *bks_registry_first(void) {
    return bks_pointer(bks_atomic_load(&bks_anchor.first));
}

static inline bks_registry_header *bks_registry_next(const bks_registry_header *registry) {
    return bks_pointer(bks_atomic_load(&registry->next));
}

/* While a pin is held, nothing that was reachable from its registry is freed. */
typedef uint64_t *bks_pin;

static inline bks_pin bks_registry_pin(bks_registry_header *registry) {
    bks_pin pin = &registry->readers[bks_atomic_load(&registry->epoch) & 1];
    bks_atomic_add(pin, 1);
    return pin;
}

/* Accepts NULL. */
static inline void bks_registry_unpin(bks_pin pin) {
    if (pin)
        bks_atomic_add(pin, -1);
}

/* The region that holds `address`, pinned; or NULL, and no pin. */
const bks_registry_region *bks_registry_find_local(uint64_t address, bks_pin *pin);

/* Changes whenever any region is retired. */
static inline uint64_t bks_registry_retirements(void) {
    uint64_t sum = 0;
    for (const bks_registry_header *r = bks_registry_first(); r; r = bks_registry_next(r))
        sum += bks_atomic_load(&r->retirements);
    return sum;
}

#endif
