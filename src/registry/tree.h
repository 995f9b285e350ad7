/* Changes the radix tree of registry_format.h. Each change becomes visible by one store. */
#ifndef BKS_REGISTRY_TREE_H
#define BKS_REGISTRY_TREE_H

#include <backstair/registry_format.h>
#include <stdbool.h>
#include <stddef.h>

/* A region that overlaps [start, start + size), or NULL. `size` is not 0. */
const bks_registry_region *bks_tree_overlap(const uint64_t *root, uint64_t start, uint64_t size);

/* No region in the tree may have the same start. Returns false if memory runs out. */
bool bks_tree_insert(uint64_t *root, const bks_registry_region *region);

/* `region` must be in the tree. Returns a node that fell out with it, or NULL. The caller frees
 * that once no reader can hold it. */
void *bks_tree_remove(uint64_t *root, const bks_registry_region *region);

/* Whatever may have to wait to be freed begins with room for this. */
typedef struct bks_garbage {
    struct bks_garbage *next;
    size_t size;
} bks_garbage;

enum { BKS_NODE_ALLOCATION = sizeof(bks_garbage) + sizeof(bks_registry_node) };

#endif
