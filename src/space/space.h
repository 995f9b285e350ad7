/* A space knows what code lies where in one target. It owns the code sources, the locator of files
 * and the warnings. Asking it is signal-safe if its sources are. */
#ifndef BKS_SPACE_SPACE_H
#define BKS_SPACE_SPACE_H

#include "format/dwarf/cfi.h"
#include "locate/locator.h"
#include "space/detail.h"
#include "space/rule_store.h"
#include "space/source.h"

enum { BKS_MAX_SOURCES = 8 };

typedef struct bks_open_source {
    const bks_code_source *calls; /* NULL after the last */
    void *state;
} bks_open_source;

/* What the auxiliary vector says, or 0. */
typedef struct bks_auxiliary {
    uint64_t entry, program_headers, program_name, vdso;
} bks_auxiliary;

struct bks_space {
    bks_target *target;
    bks_open_source sources[BKS_MAX_SOURCES + 1];
    /* Optional: searches a section that came without a search table, and makes one. It is reached
     * through a pointer so that the objects that a signal handler runs refer to nothing that
     * allocates. */
    bks_status (*find_fde)(bks_space *space, const bks_module *module, const bks_cfi *cfi,
                           uint64_t pc, bks_fde *fde, bks_fault *fault);

    /* This process has none of the rest. */
    bks_locator locator;
    bks_warnings warnings;

    bks_writer mappings;      /* bks_mapping, by address; no path is NULL */
    bks_scratch mapping_data; /* their paths and build IDs */
    bks_auxiliary auxiliary;
    uint64_t pid;
    uint32_t map_flags;

    bks_memory own_memory; /* the target's own bytes, never those of a file that stands in */
    bool refuses_files;    /* during such a read */

    bks_kept_rules rules;
    bks_map fde_indexes;
    uint64_t refreshes, indexed_at; /* see fde_index.c */
};

/* Where a module came from. Start from {0}. */
typedef struct bks_origin {
    const bks_open_source *source;
    bks_pin pin; /* let go of it with bks_registry_unpin() */
} bks_origin;

/* Asks the sources of the target in turn, and then those of the targets beneath it. If `module` and
 * `origin` hold an earlier answer, its source is spared being asked again. */
bks_status bks_space_find(bks_target *target, uint64_t pc, bks_module *module, bks_origin *origin);

/* The module that is best for naming `address`, which may not be the one with its table. `origin`
 * must be {0}. On failure the module is zeroed. */
bks_status bks_space_find_named(bks_target *target, uint64_t address, bks_module *module,
                                bks_origin *origin);

/* Whether a source of this process gave the answer, be it through the targets that lie on it. */
bool bks_origin_is_self(const bks_target *target, const bks_origin *origin);

/* The next module at `pc` from a foreign source: the first if `origin` is {0}, and else one after
 * origin->source, whose pin it lets go of. */
bks_status bks_space_find_foreign(bks_target *target, uint64_t pc, bool wants_names,
                                  bks_module *module, bks_origin *origin);

/* The state of one of the space's sources, or NULL if it has no such source. */
void *bks_space_state(const bks_space *space, const bks_code_source *source);

/* The mapping at `address` in the target or one beneath it, or NULL. */
const bks_mapping *bks_space_mapping_at(const bks_target *target, uint64_t address);

/* Whether a live process has nothing at `address`. A wild PC is no reason to read what a JIT has
 * described, nor may a stale description name it. A dump may have left the mapping out. */
static inline bool bks_space_is_unmapped(const bks_space *space, uint64_t address) {
    return bks_locator_is_live(&space->locator) && !bks_mapping_at(&space->mappings, address);
}

/* Samples a range whose size the target states, so that a damaged one fails before it costs memory.
 * It asks what bks_target_read() would give. */
bool bks_space_seems_to_hold(bks_space *space, uint64_t address, uint64_t size);

/* Hands the target the JIT registry of an image, unless `anchor` is 0, and warns if it is refused.
 */
void bks_space_add_registry(bks_space *space, uint64_t anchor, const char *image);

/* Reads anew where the anchors lead. One that is refused now has been unloaded, and is dropped. */
void bks_space_follow_registries(bks_space *space);

bks_status bks_space_find_fde(bks_space *space, const bks_module *module, const bks_cfi *cfi,
                              uint64_t pc, bks_fde *fde, bks_fault *fault);
void bks_space_drop_indexes(bks_space *space);

#endif
