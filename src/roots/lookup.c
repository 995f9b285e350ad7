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

/* NULL stands for the live sites when there are none, and so no pin to read them under. */
static const bks_address_index *enter(const bks_stack_map *map, bks_pin *pin) {
    *pin = NULL;
    if (map && !map->is_live)
        return &map->addresses;
    *pin = bks_live_pin();
    return *pin ? &bks_live.index : NULL;
}

const bks_site *bks_site_at_address(const bks_stack_map *map, uint64_t address,
                                    const bks_site *after) {
    bks_pin pin;
    const bks_address_index *index = enter(map, &pin);
    const bks_record *record = NULL;
    if (after && after->address == address)
        record = bks_record_next_here(bks_record_of(after));
    else if (!after && index)
        record = bks_address_index_get(index, address);
    bks_registry_unpin(pin);
    return bks_site_of(record);
}

/* A statepoint shares its address with a patchpoint that follows it directly. Of several others,
 * the last owns the code there. */
static const bks_record *choose(const bks_address_index *index, uint64_t address, bool statepoint) {
    const bks_record *found = NULL;
    for (const bks_record *r = bks_address_index_get(index, address); r;
         r = bks_record_next_here(r))
        if (r->view.is_statepoint == statepoint && !(found && statepoint))
            found = r;
    return found;
}

/* The site that begins with the call that returns to the frame's PC. */
static const bks_record *find_calling(const bks_address_index *index, const bks_walker *walker) {
    uint64_t pc = walker->frame.pc;
    const bks_site_code *sites = walker->target->cpu->sites;
    if (!sites)
        return NULL;
    const bks_patch *patch = index == &bks_live.index ? bks_patch_returning_to(pc) : NULL;
    if (patch)
        return patch->record;
    const size_t bare = sites->call_size;
    for (size_t back = bare; back <= BKS_FURTHEST_RETURN; back++) {
        uint8_t bytes[BKS_FURTHEST_RETURN];
        const bks_span code = {bytes, back};
        const bks_record *record = choose(index, pc - back, false);
        /* A patchpoint's constants can give it a statepoint's shape. */
        if (!record && back != bare)
            record = choose(index, pc - back, true);
        /* A bare call may be an ordinary one, and then the stackmap after it is the one meant. */
        if (!record || (back == bare && bks_address_index_get(index, pc)))
            continue;
        if (bks_target_read(walker->target, pc - back, bytes, back) == BKS_OK &&
            (sites->is_llvm_call(code) || sites->is_patched_call(code)))
            return record;
    }
    return NULL;
}

static const bks_record *find_for_frame(const bks_address_index *index, const bks_walker *walker) {
    const bks_record *record = choose(index, walker->frame.pc, walker->at_return_address);
    if (!record && walker->at_return_address)
        record = find_calling(index, walker);
    return record ? record : choose(index, walker->frame.pc, !walker->at_return_address);
}

const bks_site *bks_site_at(const bks_stack_map *map, const bks_cursor *cursor) {
    const bks_walker *walker = bks_const_walker_of(cursor);
    bks_pin pin;
    const bks_address_index *index = enter(map, &pin);
    const bks_record *record = NULL;
    if (index && (map || walker->target->is_self))
        record = find_for_frame(index, walker);
    bks_registry_unpin(pin);
    return bks_site_of(record);
}
