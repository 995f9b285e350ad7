/* A call through a null or wild pointer, or into data. */
#include "unwind/rows/evidence.h"
#include "unwind/rows/known_code.h"

bool bks_at_wild_call(const bks_query *query) {
    const bks_mapping *mapping = bks_space_mapping_at(query->target, query->pc);
    if (!query->is_return_address && mapping && (mapping->flags & BKS_MAPPING_NOT_CODE))
        return true;
    uint8_t byte;
    return !query->module &&
           bks_target_read(query->target, query->pc, &byte, 1) == BKS_ERROR_UNMAPPED;
}

bool bks_register_holds_pc(const bks_query *query) {
    if (query->module || query->is_return_address)
        return false;
    const bks_cpu *cpu = query->target->cpu;
    for (unsigned slot = 0; slot < cpu->general_count; slot++) {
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
    uint64_t caller = bks_caller_by(query->walker, row).pc;
    return bks_follows_call(query->target, caller) ? BKS_OK : BKS_ERROR_NOT_FOUND;
}
