/* Changes the radix tree of registry_format.h. Each change becomes visible by one store. */
#ifndef BKS_REGISTRY_TREE_H
#define BKS_REGISTRY_TREE_H

#include <backstair/registry_format.h>
#include <stdbool.h>

/* A region that overlaps [start, start + size), or NULL. `size` is not 0. */
const bks_registry_region *bks_tree_overlap(const uint64_t *root, uint64_t start, uint64_t size);

/* No region in the tree may have the same start. Returns false if memory runs out. */
bool bks_tree_insert(uint64_t *root, const bks_registry_region *region);

/* `region` must be in the tree. Returns a node that fell out with it, or NULL. The caller frees
 * that once no reader can hold it. */
void *bks_tree_remove(uint64_t *root, const bks_registry_region *region);

/* A node's allocation begins with a spare pointer, for the list of what awaits freeing. */
typedef struct bks_garbage {
    struct bks_garbage *next;
} bks_garbage;

#endif
