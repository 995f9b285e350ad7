/* The stack map sites that are live in this process: those of every JIT, and of the modules that
 * were loaded with bks_stack_map_load(). */
#ifndef BKS_JIT_SITES_H
#define BKS_JIT_SITES_H

#include "format/stackmap/index.h"
#include "jit/publisher.h"
#include "registry/local.h"

typedef struct bks_live_sites {
    bks_address_index index;
    uint64_t registry; /* atomic: the bks_registry_header whose pins protect all of this, or 0 */
    uint64_t modules;  /* atomic: the first bks_map_section that belongs to no JIT, or 0 */
} bks_live_sites;

extern bks_live_sites bks_live;

/* Checks a region's stack map and makes its sites live. Always on, and the first to see a region.
 */
extern const bks_publisher bks_stack_map_publisher;

/* A counted pin for all of bks_live. It is {0} if no site was ever live. Signal-safe. */
static inline bks_pin bks_live_pin(void) {
    bks_registry_header *registry = bks_pointer(bks_atomic_load(&bks_live.registry));
    return registry ? bks_registry_pin(registry) : (bks_pin){0};
}

/* Searching the live sites with a pin that a jump can leave behind; see registry/pin.h. Each result
 * is pinned until the next call, and is NULL if the search must start again. Signal-safe. */

/* Returns false if no site was ever live. */
bool bks_live_lookup_begin(bks_lookup *lookup);
const bks_address_table *bks_live_table(bks_lookup *lookup);
const bks_record *bks_live_first_at(bks_lookup *lookup, uint64_t address);

/* `record` is an earlier result of the same search. */
const bks_record *bks_live_next_here(bks_lookup *lookup, const bks_record *record);

/* These need the writers' lock, after bks_registry_open(). `module` is where the code lies.
 * Removing a section frees it and its patches, once no reader can hold it. `restore` undoes the
 * patches first, for code that stays. */
bks_status bks_live_add(bks_map_section *section, const bks_module *module, bks_error *error);
void bks_live_remove(bks_map_section *section, bool restore);

/* Its two halves: the second frees the section. */
void bks_live_unlink(bks_map_section *section, bool restore);
void bks_live_discard(bks_map_section *section);

/* The section of a region's stack map. Gives BKS_END if it has no sites, and BKS_ERROR_NOT_FOUND if
 * they are not live in this copy of the library. Signal-safe under a pin. */
bks_status bks_live_section_of(const bks_registry_region *region, bks_map_section **section);

/* Takes the functions' names and sizes from a region's record, and points into it. */
void bks_sites_name(bks_map_section *section, bks_span record);

#endif
