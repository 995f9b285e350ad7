#include "unwind/rows/evidence.h"

#include "registry/record.h"
#include "unwind/rows/known_code.h"

/* Out of line, so that the frame is off the stack while code is read. */
BKS_NOINLINE bks_caller bks_caller_by(const bks_walker *walker, const bks_row *row) {
    bks_frame_state frame;
    bks_fault ignored;
    unsigned pc = walker->target->cpu->pc;
    if (bks_evaluate_row(walker, row, &frame, &ignored) != BKS_OK)
        return (bks_caller){0};
    return (bks_caller){bks_strip_signature(walker->target, frame.pc), frame.sp,
                        frame.saved & BKS_BIT(pc) ? frame.words[pc] : 0};
}

typedef enum memory_kind { IN_DATA, IN_IMAGE, IN_JIT, UNSURE } memory_kind;

BKS_NOINLINE static memory_kind locate(bks_target *target, uint64_t address) {
    const bks_mapping *mapping = bks_space_mapping_at(target, address);
    if (address < BKS_SMALLEST_PAGE || address % target->cpu->code_unit ||
        (mapping && (mapping->flags & BKS_MAPPING_NOT_CODE)))
        return IN_DATA;
    bks_module module;
    bks_pin pin;
    bks_status status = bks_target_pin_module(target, address - 1, &module, &pin);
    bks_registry_unpin(pin);
    if (status != BKS_OK)
        return mapping ? IN_JIT : UNSURE;
    if (module.flags & BKS_MODULE_JIT)
        return IN_JIT;
    return !target->is_self || bks_os_is_image_code(address - 1) ? IN_IMAGE : IN_DATA;
}

/* Where mappings are not known, a JIT's code is what lies near other code of no module. */
static bool is_neighbour(const bks_query *query, uint64_t address) {
    enum { NEAR = 1 << 28, ON_STACK = 1 << 16 };
    uint8_t byte;
    return !query->module && address - query->pc + NEAR < 2 * (uint64_t)NEAR &&
           address - query->walker->frame.sp > ON_STACK &&
           bks_target_read(query->target, address, &byte, 1) == BKS_OK;
}

bks_evidence bks_examine_call_site(const bks_query *query, uint64_t caller) {
    memory_kind place = locate(query->target, caller);
    if (place == IN_DATA)
        return BKS_NO_CALLER;
    if (bks_follows_call(query->target, caller))
        return BKS_FOLLOWS_CALL;
    return place == IN_JIT || (place == UNSURE && is_neighbour(query, caller)) ? BKS_IN_JIT
                                                                               : BKS_NO_CALLER;
}

uint64_t bks_direct_callee(bks_target *target, uint64_t return_address) {
    uint8_t code[8];
    if (bks_target_read(target, return_address - sizeof code, code, sizeof code) != BKS_OK)
        return 0;
    return target->cpu->known_code->callee(code, return_address);
}

/* No path leads to a switch's cases, but the callee may have a frame of just this size nearby. */
static bool fits_nearby(const bks_query *query, bks_caller caller, const bks_row *row) {
    const bks_cpu *cpu = query->target->cpu;
    return bks_may_share_function(row->start, query->pc) && bks_row_counts_from(row, cpu->sp) &&
           bks_row_has_frame(row, cpu) && caller.slot &&
           bks_caller_by(query->walker, row).slot == caller.slot;
}

bks_evidence bks_examine(const bks_query *query, bks_caller caller, bks_path *path, bks_row *row) {
    bks_evidence evidence = bks_examine_call_site(query, caller.pc);
    uint64_t entry = evidence == BKS_FOLLOWS_CALL ? bks_direct_callee(query->target, caller.pc) : 0;
    bks_code_place place = bks_place_of(query);
    bool is_in_jit = !query->module || (query->module->flags & BKS_MODULE_JIT);
    place.needs_indirect_jump =
        !path && entry && is_in_jit && locate(query->target, entry) == IN_IMAGE;
    bks_path found = entry ? bks_derive_from_entry(&place, entry, row) : BKS_PATH_NONE;
    if (path)
        *path = found;
    if (found == BKS_PATH_CLOSED)
        return BKS_REFUTED;
    if (found == BKS_PATH_NONE)
        return evidence;
    if (found == BKS_PATH_TO_JUMP)
        return fits_nearby(query, caller, row) ? BKS_CONFIRMED : evidence;
    bks_caller expected = bks_caller_by(query->walker, row);
    if (!expected.sp)
        return evidence;
    return expected.pc == caller.pc && expected.slot == caller.slot ? BKS_CONFIRMED : BKS_REFUTED;
}

static uint64_t entry_in_region(const bks_module *module, uint64_t address) {
    bks_span record = bks_section_span(&module->sections[BKS_SECTION_REGION]);
    bks_span list = bks_record_item(record, BKS_ITEM_FUNCTIONS);
    bks_registry_function function;
    if (!list.size)
        return module->start;
    return bks_record_find_function(list, address - module->start, &function)
               ? module->start + function.offset
               : 0;
}

uint64_t bks_known_entry(const bks_query *query) {
    uint64_t address = bks_query_address(query);
    if (query->module && query->module->sections[BKS_SECTION_REGION].data)
        return entry_in_region(query->module, address);
    return bks_target_find_entry(query->target, address);
}
