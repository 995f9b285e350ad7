#include "unwind/rows/tables.h"

#include "format/orc/orc.h"
#include "format/win64/win64.h"
#include "unwind/effort.h"
#include "unwind/rows/sources.h"

static bks_status search(bks_target *target, const bks_module *module, const bks_cfi *cfi,
                         const bks_section *header, uint64_t pc, bks_fde *fde, bks_fault *fault) {
    if (!cfi->section.size)
        return BKS_ERROR_NOT_FOUND;
    if ((!header || !header->size) && target->space.find_fde)
        return target->space.find_fde(&target->space, module, cfi, pc, fde, fault);
    return bks_cfi_find_fde(cfi, header, pc, fde, fault);
}

bks_status bks_module_find_fde(bks_target *target, const bks_module *module, uint64_t pc,
                               bks_cfi *cfi, bks_fde *fde, bks_fault *fault) {
    const bks_section *header = &module->sections[BKS_SECTION_EH_FRAME_HDR];
    const bks_module_detail *detail = bks_detail_of(module);
    if (detail && detail->has_fde) {
        *cfi = detail->cfi;
        *fde = detail->fde;
        return fde->start <= pc && pc < fde->end ? BKS_OK : BKS_ERROR_NOT_FOUND;
    }
    *cfi = (bks_cfi){.cpu = target->cpu,
                     .memory = &target->memory,
                     .section = module->sections[BKS_SECTION_EH_FRAME],
                     .text_base = detail ? detail->cfi.text_base : 0,
                     .data_base = detail ? detail->cfi.data_base : 0};
    if (header->size && !cfi->section.size) {
        BKS_TRY(bks_cfi_header_target(header, cfi->memory, &cfi->section.address, fault));
        cfi->section.size = UINT64_MAX - cfi->section.address;
        cfi->section.data = NULL;
    }
    bks_status status = search(target, module, cfi, header, pc, fde, fault);
    if (status != BKS_ERROR_NOT_FOUND)
        return status;
    cfi->section = module->sections[BKS_SECTION_DEBUG_FRAME];
    cfi->is_debug_frame = true;
    cfi->bias = module->base;
    return search(target, module, cfi, NULL, pc, fde, fault);
}

bks_status bks_row_from_dwarf(const bks_query *query, bks_row *row) {
    if (!query->module)
        return BKS_ERROR_NOT_FOUND;
    bks_target *target = query->target;
    bks_fault *fault = query->fault;
    uint64_t address = bks_query_address(query);
    bks_cfi cfi;
    bks_fde fde;
    BKS_TRY(bks_module_find_fde(target, query->module, address, &cfi, &fde, fault));
    BKS_TRY(bks_effort_spend(target, fde.cie.program.size + fde.program.size, query->pc, fault));
    BKS_TRY(bks_cfi_row(&cfi, &fde, address, row, fault));
    const bks_landing_code *landing = target->cpu->landing;
    if (bks_may_land(landing, row) &&
        landing->lands(&target->memory, fde.start, fde.end, query->pc))
        return bks_fault_set(fault, BKS_ERROR_UNAVAILABLE,
                             "a throw is replacing this frame's saved registers", query->pc);
    return BKS_OK;
}

bks_status bks_row_from_orc(const bks_query *query, bks_row *row) {
    const bks_module *module = query->module;
    if (!module || !module->sections[BKS_SECTION_ORC].size ||
        !(query->target->cpu->formats & BKS_CPU_HAS_ORC))
        return BKS_ERROR_NOT_FOUND;
    return bks_orc_find_row(module, &query->target->memory, bks_query_address(query), row,
                            query->fault);
}

bks_status bks_row_from_win64(const bks_query *query, bks_row *row) {
    const bks_module *module = query->module;
    if (!module ||
        !((module->flags & BKS_MODULE_WIN64) || module->sections[BKS_SECTION_PDATA].size) ||
        !(query->target->cpu->formats & BKS_CPU_HAS_WIN64))
        return BKS_ERROR_NOT_FOUND;
    return bks_win64_find_row(module, &query->target->memory, query->pc, query->is_return_address,
                              row, query->fault);
}
