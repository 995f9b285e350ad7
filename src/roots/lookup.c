/* Finding sites. Signal-safe. */
#include "arch/sites.h"
#include "base/bisect.h"
#include "jit/patch.h"
#include "roots/stack_map.h"
#include "unwind/walker.h"

bks_arch bks_stack_map_arch(const bks_stack_map *map) { return map->arch; }

static uint64_t first_site_of(const void *parts, size_t index) {
    return ((const bks_map_part *)parts)[index].first_site;
}

const bks_site *bks_stack_map_site(const bks_stack_map *map, size_t index) {
    if (index >= map->site_count)
        return NULL;
    size_t count;
    const bks_map_part *parts = bks_stack_map_parts(map, &count);
    const bks_map_part *part = parts + bks_bisect(parts, count, index, first_site_of) - 1;
    return &part->section->records[index - part->first_site].view;
}

const bks_site *bks_stack_map_find_site(const bks_stack_map *map, uint64_t id,
                                        const bks_site *after) {
    return bks_id_index_find(&map->ids, id, after);
}

typedef struct sites {
    const bks_address_index *fixed; /* or NULL for the live ones */
    bks_lookup lookup;
} sites;

/* Returns false if there are none. */
static bool open_sites(const bks_stack_map *map, sites *all) {
    all->fixed = map && !map->is_live ? &map->addresses : NULL;
    return all->fixed || bks_live_lookup_begin(&all->lookup);
}

/* Returns false, and leaves them open, if the search must start again. */
static bool close_sites(sites *all) {
    if (all->fixed)
        return true;
    if (bks_lookup_again(&all->lookup))
        return false;
    bks_registry_unpin(all->lookup.pin);
    return true;
}

static const bks_record *first_at(sites *all, uint64_t address) {
    return all->fixed ? bks_address_index_get(all->fixed, address)
                      : bks_live_first_at(&all->lookup, address);
}

static const bks_record *next_here(sites *all, const bks_record *record) {
    return all->fixed ? bks_record_next_here(record) : bks_live_next_here(&all->lookup, record);
}

const bks_site *bks_site_at_address(const bks_stack_map *map, uint64_t address,
                                    const bks_site *after) {
    if (after)
        return after->address == address ? bks_site_of(bks_record_next_here(bks_record_of(after)))
                                         : NULL;
    sites all;
    if (!open_sites(map, &all))
        return NULL;
    const bks_record *record;
    do
        record = first_at(&all, address);
    while (!close_sites(&all));
    return bks_site_of(record);
}

/* A statepoint shares its address with a patchpoint that follows it directly. Of several others,
 * the last owns the code there. */
static const bks_record *choose(sites *all, uint64_t address, bool statepoint) {
    const bks_record *found = NULL;
    for (const bks_record *r = first_at(all, address); r; r = next_here(all, r))
        if (r->view.is_statepoint == statepoint && !(found && statepoint))
            found = r;
    return found;
}

/* The site that begins with the call that returns to the frame's PC. */
static const bks_record *find_calling(sites *all, const bks_walker *walker) {
    uint64_t pc = walker->frame.pc;
    const bks_site_code *shapes = walker->target->cpu->sites;
    if (!shapes)
        return NULL;
    const bks_patch *patch = all->fixed ? NULL : bks_patch_returning_to(&all->lookup, pc);
    if (patch)
        return patch->record;
    const size_t bare = shapes->call_size;
    for (size_t back = bare; back <= BKS_FURTHEST_RETURN; back++) {
        uint8_t bytes[BKS_FURTHEST_RETURN];
        const bks_span code = {bytes, back};
        const bks_record *record = choose(all, pc - back, false);
        /* A patchpoint's constants can give it a statepoint's shape. */
        if (!record && back != bare)
            record = choose(all, pc - back, true);
        /* A bare call may be an ordinary one, and then the stackmap after it is the one meant. */
        if (!record || (back == bare && first_at(all, pc)))
            continue;
        if (bks_target_read(walker->target, pc - back, bytes, back) == BKS_OK &&
            (shapes->is_llvm_call(code) || shapes->is_patched_call(code)))
            return record;
    }
    return NULL;
}

static const bks_record *find_for_frame(sites *all, const bks_walker *walker) {
    const bks_record *record = choose(all, walker->frame.pc, walker->at_return_address);
    if (!record && walker->at_return_address)
        record = find_calling(all, walker);
    return record ? record : choose(all, walker->frame.pc, !walker->at_return_address);
}

const bks_site *bks_site_at(const bks_stack_map *map, const bks_cursor *cursor) {
    const bks_walker *walker = bks_const_walker_of(cursor);
    sites all;
    if ((!map && !walker->target->is_self) || !open_sites(map, &all))
        return NULL;
    const bks_record *record;
    do
        record = find_for_frame(&all, walker);
    while (!close_sites(&all));
    return bks_site_of(record);
}
