/* Finding sites. Signal-safe. */
#include "jit/sites.h"
#include "roots/stack_map.h"
#include "unwind/walker.h"

bks_arch bks_stack_map_arch(const bks_stack_map *map) { return map->arch; }

const bks_site *bks_stack_map_site(const bks_stack_map *map, size_t index) {
    if (index >= map->site_count)
        return NULL;
    size_t high;
    const bks_map_part *parts = bks_stack_map_parts(map, &high);
    size_t low = 0;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(parts[middle].first_site <= index ? &low : &high) = middle;
    }
    return &parts[low].section->records[index - parts[low].first_site].view;
}

const bks_site *bks_stack_map_find(const bks_stack_map *map, uint64_t id, const bks_site *after) {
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

/* A statepoint shares its address with a patchpoint that follows it directly. Of the others, the
 * last owns the code there. */
static const bks_record *choose(const bks_address_index *index, uint64_t address, bool statepoint) {
    const bks_record *found = NULL;
    for (const bks_record *r = bks_address_index_get(index, address); r;
         r = bks_record_next_here(r))
        if (r->view.is_statepoint == statepoint)
            found = r;
    return found;
}

static bool code_matches(const bks_walker *walker, uint64_t address, const uint8_t *mask,
                         const uint8_t *bytes, size_t size) {
    uint8_t code[16];
    if (bks_target_read(walker->target, address, code, size) != BKS_OK)
        return false;
    for (size_t i = 0; i < size; i++)
        if ((code[i] & mask[i]) != bytes[i])
            return false;
    return true;
}

/* The site that begins with the call that returns to the frame's PC. */
static const bks_record *find_calling(const bks_address_index *index, const bks_walker *walker) {
    static const struct {
        bks_arch arch;
        uint8_t size;
        uint8_t mask[16], bytes[16];
    } calls[] = {
        /* movabs $target, %r11; call *%r11 */
        {BKS_ARCH_X86_64,
         13,
         {0xff, 0xff, [10] = 0xff, 0xff, 0xff},
         {0x49, 0xbb, [10] = 0x41, 0xff, 0xd3}},
        /* movz; movk; movk; blr */
        {BKS_ARCH_AARCH64,
         16,
         {[3] = 0xff, [7] = 0xff, [11] = 0xff, [14] = 0xff, 0xff},
         {[3] = 0xd2, [7] = 0xf2, [11] = 0xf2, [14] = 0x3f, 0xd6}},
    };
    for (size_t i = 0; i < BKS_COUNT(calls); i++) {
        uint64_t start = walker->frame.pc - calls[i].size;
        const bks_record *record =
            calls[i].arch == walker->target->cpu->arch ? choose(index, start, false) : NULL;
        if (record && code_matches(walker, start, calls[i].mask, calls[i].bytes, calls[i].size))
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
