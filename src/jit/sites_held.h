/* Keeps the sites that threads have just looked up, while other threads retire them.
 *
 * A loop over an ID's sites holds one between its calls, and cannot say when it has finished with
 * it. So each thread's last few results are held. A retired section that is held stays allocated,
 * with its region's record, and its holds learn where their loops go on.
 *
 * The writers' lock is held for every call. Start from {0}. */
#ifndef BKS_JIT_SITES_HELD_H
#define BKS_JIT_SITES_HELD_H

#include <backstair/registry_format.h>

#include "format/stackmap/index.h"

typedef struct bks_held_sites {
    bks_map threads;
} bks_held_sites;

/* As bks_id_index_find(), and holds the result for this thread in place of `after`. Without memory
 * for a new thread's holds, it holds nothing. */
const bks_site *bks_held_sites_find(bks_held_sites *held, const bks_map *ids, uint64_t id,
                                    const bks_site *after);

/* Call this before a section leaves the index of IDs. Returns true if it is held: it will then be
 * freed, with `region`, when its last hold ends. */
bool bks_held_sites_keep(bks_held_sites *held, bks_map_section *section,
                         const bks_registry_region *region);

void bks_held_sites_deinit(bks_held_sites *held);

#endif
