/* An allocator for the small objects that exist once for each region. The caller serializes calls.
 *
 * Among a million regions, the time goes to cache and TLB misses. malloc() adds its own, by merging
 * with neighbours, and would scatter the registry's nodes among the records. A pool packs objects
 * of one size, and lets the host put them on huge pages. */
#ifndef BKS_BASE_POOL_H
#define BKS_BASE_POOL_H

#include <stddef.h>

/* Aligned to 8 bytes, and not zeroed. NULL if memory runs out. `advise` is told of large slabs. */
void *bks_pool_allocate(size_t size, void (*advise)(void *slab, size_t size));

/* Accepts NULL. */
void bks_pool_free(void *object);

#endif
