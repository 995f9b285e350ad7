/* A call through a null or wild pointer, or into data. */
#include "unwind/rows/known_code.h"

bool bks_at_wild_call(const bks_query *query) {
    const bks_mapping *mapping = bks_space_mapping_at(query->target, query->pc);
    if (!query->is_return_address && mapping && (mapping->flags & BKS_MAPPING_NOT_CODE))
        return true;
    if (query->module)
        return false;
    uint8_t byte;
    if (bks_target_read(query->target, query->pc, &byte, 1) == BKS_ERROR_UNMAPPED)
        return true;
    /* Data can be read. But in running code, a register seldom holds the PC itself. */
    const bks_cpu *cpu = query->target->cpu;
    for (unsigned slot = 0; slot < cpu->general_count && !query->is_return_address; slot++) {
        uint64_t value;
        bks_fault ignored;
        if (slot != cpu->pc && slot != cpu->return_slot &&
            bks_walker_get(query->walker, &query->walker->frame, slot, &value, &ignored) ==
                BKS_OK &&
            value == query->pc)
            return true;
    }
    return false;
}

bks_status bks_wild_call_row(const bks_query *query, bks_row *row) {
    if (query->is_return_address)
        return BKS_ERROR_NOT_FOUND;
    bks_frameless_row(query, 0, row);
    row->flags = BKS_ROW_SIGNED;
    uint64_t caller = bks_peek_caller(query->walker, row);
    return bks_follows_call(query->target, caller) ? BKS_OK : BKS_ERROR_NOT_FOUND;
}
