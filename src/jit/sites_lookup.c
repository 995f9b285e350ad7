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

const bks_patch *bks_patch_returning_to(uint64_t address) {
    for (uint64_t back = 0; back <= BKS_FURTHEST_RETURN; back += back ? 1 : BKS_BRANCH_SIZE) {
        for (const bks_record *record = bks_address_index_get(&bks_live.index, address - back);
             record; record = bks_record_next_here(record)) {
            const bks_patch *patch = bks_pointer(bks_atomic_load(&record->patch));
            if (patch && patch->start + patch->resume == address)
                return patch;
        }
    }
    return NULL;
}

void bks_patch_run_hook(uint64_t address, bks_cursor *cursor) {
    bks_pin pin = bks_live_pin();
    const bks_patch *patch = pin ? bks_patch_returning_to(address) : NULL;
    bks_registry_unpin(pin);
    if (patch && patch->hook)
        patch->hook(patch->hook_context, &patch->record->view, cursor);
}
