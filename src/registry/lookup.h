/* Reads a registry through bks_memory, in this process or any other. Every loop is bounded, so the
 * bytes may be hostile. Signal-safe if `memory` is. */
#ifndef BKS_REGISTRY_LOOKUP_H
#define BKS_REGISTRY_LOOKUP_H

#include <backstair/registry_format.h>

#include "base/error.h"
#include "base/memory.h"

enum {
    BKS_REGISTRY_DIGIT_BITS = 4,
    BKS_REGISTRY_MAX_COPIES = 64,
    BKS_REGISTRY_MAX_RECORD = 1 << 30,
    BKS_REGISTRY_MAX_REGIONS = 1 << 26
};

/* This process's memory, unchecked. Words are loaded atomically. */
extern const bks_memory bks_registry_local_memory;

/* Is told of each node and record before it is read. Returning false ends the search. */
typedef struct bks_registry_guard {
    bool (*enter)(struct bks_registry_guard *guard, uint64_t address);
} bks_registry_guard;

typedef enum bks_registry_side { BKS_AT_OR_BELOW, BKS_AT_OR_ABOVE } bks_registry_side;

typedef struct bks_registry_search {
    const bks_memory *memory;
    bks_registry_guard *guard; /* or NULL. The last thing that it enters is the result */
    bks_registry_side side;
} bks_registry_search;

/* The address of the region whose start is nearest to `address` on one side, in the tree under the
 * link at `root`. Gives BKS_ERROR_NOT_FOUND if there is none. */
bks_status bks_registry_nearest(const bks_registry_search *search, uint64_t root, uint64_t address,
                                uint64_t *record);

static inline bks_status bks_registry_floor(const bks_memory *memory, uint64_t root,
                                            uint64_t address, uint64_t *record) {
    const bks_registry_search search = {memory, NULL, BKS_AT_OR_BELOW};
    return bks_registry_nearest(&search, root, address, record);
}

/* The region that holds `address`: its record's address and header. */
bks_status bks_registry_find(const bks_memory *memory, uint64_t registry, uint64_t address,
                             uint64_t *record, bks_registry_region *region);

/* A link, and what its place in the tree demands of a node that it leads to. A node fits one place,
 * so a walk that checks each is led nowhere by links that loop or are stale. */
typedef struct bks_registry_place {
    uint64_t link, prefix, parent_shift;
} bks_registry_place;

static inline bks_registry_place bks_registry_top(uint64_t root_link) {
    return (bks_registry_place){root_link, 0, 64};
}

static inline bool bks_registry_fits(bks_registry_place place, const bks_registry_node *node) {
    return node->shift < place.parent_shift && node->shift % BKS_REGISTRY_DIGIT_BITS == 0 &&
           (place.parent_shift == 64 || !((node->prefix ^ place.prefix) >> place.parent_shift));
}

/* For a node that fits its place. */
static inline bks_registry_place bks_registry_child(const bks_registry_node *node, size_t digit) {
    uint64_t above = bks_align_down(node->prefix >> node->shift, BKS_REGISTRY_FANOUT);
    return (bks_registry_place){node->children[digit], (above | digit) << node->shift, node->shift};
}

typedef bks_status bks_registry_visitor(void *context, uint64_t address);

/* Visits each record's address in order of start, and each node's unless `visit_node` is NULL.
 * Anything but BKS_OK ends the visit. */
bks_status bks_registry_walk(const bks_memory *memory, uint64_t registry,
                             bks_registry_visitor *visit_record, bks_registry_visitor *visit_node,
                             void *context);

static inline bks_status bks_registry_each(const bks_memory *memory, uint64_t registry,
                                           bks_registry_visitor *visit_record, void *context) {
    return bks_registry_walk(memory, registry, visit_record, NULL, context);
}

#endif
