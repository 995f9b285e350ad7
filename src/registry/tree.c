#include "registry/tree.h"

#include <stdlib.h>

#include "base/atomic.h"
#include "registry/lookup.h"

enum { DIGIT_BITS = BKS_REGISTRY_DIGIT_BITS };

typedef struct allocated_node {
    bks_garbage garbage;
    bks_registry_node node;
} allocated_node;

static bool is_node(uint64_t link) { return link && !(link & BKS_REGISTRY_LEAF); }

static uint64_t *child_for(bks_registry_node *node, uint64_t key) {
    return &node->children[(key >> node->shift) % BKS_REGISTRY_FANOUT];
}

const bks_registry_region *bks_tree_overlap(const uint64_t *root, uint64_t start, uint64_t size) {
    uint64_t record;
    if (bks_registry_floor(&bks_registry_local_memory, bks_address(root), start + size - 1,
                           &record) != BKS_OK)
        return NULL;
    const bks_registry_region *region = bks_pointer(record);
    return region->start + region->code_size > start ? region : NULL;
}

bool bks_tree_insert(uint64_t *root, const bks_registry_region *region) {
    uint64_t key = region->start;
    uint64_t *slot = root;
    while (is_node(*slot)) {
        bks_registry_node *node = bks_pointer(*slot);
        if ((key ^ node->prefix) >> node->shift >> DIGIT_BITS)
            break;
        slot = child_for(node, key);
    }
    uint64_t link = bks_address(region) + BKS_REGISTRY_LEAF;
    if (*slot) {
        allocated_node *fork = calloc(1, sizeof *fork);
        if (!fork)
            return false;
        /* A region's start and a node's prefix are both the first field. */
        uint64_t other = *(uint64_t *)bks_pointer(*slot & ~(uint64_t)BKS_REGISTRY_LEAF);
        fork->node.shift = bks_align_down(bks_highest_bit(key ^ other), DIGIT_BITS);
        fork->node.prefix = key >> fork->node.shift >> DIGIT_BITS << DIGIT_BITS << fork->node.shift;
        *child_for(&fork->node, other) = *slot;
        *child_for(&fork->node, key) = link;
        link = bks_address(&fork->node);
    }
    bks_atomic_store(slot, link);
    return true;
}

/* The child other than *slot if there is just one, and else 0. */
static uint64_t only_sibling(const bks_registry_node *node, const uint64_t *slot) {
    uint64_t sibling = 0;
    for (size_t i = 0; i < BKS_REGISTRY_FANOUT; i++) {
        if (!node->children[i] || &node->children[i] == slot)
            continue;
        if (sibling)
            return 0;
        sibling = node->children[i];
    }
    return sibling;
}

void *bks_tree_remove(uint64_t *root, const bks_registry_region *region) {
    uint64_t *slot = root;
    uint64_t *parent_slot = NULL;
    while (is_node(*slot)) {
        parent_slot = slot;
        slot = child_for(bks_pointer(*slot), region->start);
    }
    uint64_t sibling = parent_slot ? only_sibling(bks_pointer(*parent_slot), slot) : 0;
    if (!sibling) {
        bks_atomic_store(slot, 0);
        return NULL;
    }
    void *garbage = bks_pointer(*parent_slot - offsetof(allocated_node, node));
    bks_atomic_store(parent_slot, sibling);
    return garbage;
}
