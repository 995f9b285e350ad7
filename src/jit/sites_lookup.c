/* The signal-safe part of jit/sites.h and jit/patch.h. */
#include "jit/patch.h"
#include "registry/record.h"

bks_live_sites bks_live;

/* Going by the region's first site spares each region a pointer, and most have no stack map. */
bks_status bks_live_section_of(const bks_registry_region *region, bks_map_section **section) {
    bks_section bytes = bks_record_section(bks_record_span(region), BKS_ITEM_STACK_MAP);
    uint64_t address;
    if (!bks_map_first_address(bks_section_span(&bytes), &address))
        return BKS_END;
    const bks_record *record = bks_address_index_get(&bks_live.index, address);
    while (record && bks_address(record->locations) - bks_address(bytes.data) >= bytes.size)
        record = bks_record_next_here(record);
    if (!record)
        return BKS_ERROR_NOT_FOUND;
    *section = bks_function_of(record)->section;
    return BKS_OK;
}

bool bks_live_lookup_begin(bks_lookup *lookup) {
    bks_registry_header *registry = bks_pointer(bks_atomic_load(&bks_live.registry));
    *lookup = registry ? bks_lookup_begin(registry) : (bks_lookup){0};
    return registry != NULL;
}

static const void *enter(bks_lookup *lookup, const void *object) {
    return object && bks_lookup_enter(lookup, bks_address(object)) ? object : NULL;
}

const bks_address_table *bks_live_table(bks_lookup *lookup) {
    return enter(lookup, bks_pointer(bks_atomic_load(&bks_live.index.table)));
}

const bks_record *bks_live_first_at(bks_lookup *lookup, uint64_t address) {
    return enter(lookup, bks_address_table_get(bks_live_table(lookup), address));
}

const bks_record *bks_live_next_here(bks_lookup *lookup, const bks_record *record) {
    return enter(lookup, record) ? enter(lookup, bks_record_next_here(record)) : NULL;
}

const bks_patch *bks_patch_returning_to(bks_lookup *lookup, uint64_t address) {
    for (uint64_t back = 0; back <= BKS_FURTHEST_RETURN; back += back ? 1 : BKS_BRANCH_SIZE) {
        for (const bks_record *record = bks_live_first_at(lookup, address - back); record;
             record = bks_live_next_here(lookup, record)) {
            const bks_patch *patch = enter(lookup, bks_pointer(bks_atomic_load(&record->patch)));
            if (patch && patch->start + patch->resume == address)
                return patch;
        }
    }
    return NULL;
}

void bks_patch_run_hook(uint64_t address, bks_cursor *cursor) {
    bks_lookup lookup;
    if (!bks_live_lookup_begin(&lookup))
        return;
    const bks_patch *patch;
    do
        patch = bks_patch_returning_to(&lookup, address);
    while (bks_lookup_again(&lookup));
    bks_registry_unpin(lookup.pin);
    if (patch && patch->hook)
        patch->hook(patch->hook_context, &patch->record->view, cursor);
}
