#include "unwind/tables.h"

#include "format/orc/orc.h"
#include "format/win64/win64.h"
#include "unwind/effort.h"
#include "unwind/landing.h"

static bks_status search(bks_target *target, const bks_cfi *cfi, const bks_section *header,
                         uint64_t pc, bks_fde *fde, bks_fault *fault) {
    if (!cfi->section.size)
        return BKS_ERROR_NOT_FOUND;
    if ((!header || !header->size) && target->services->index_of)
        header = target->services->index_of(target, cfi);
    return bks_cfi_find_fde(cfi, header, pc, fde, fault);
}

bks_status bks_module_find_fde(bks_target *target, const bks_module *module, uint64_t pc,
                               bks_cfi *cfi, bks_fde *fde, bks_fault *fault) {
    const bks_section *header = &module->sections[BKS_SECTION_EH_FRAME_HDR];
    *cfi = (bks_cfi){.cpu = target->cpu,
                     .memory = &target->memory,
                     .section = module->sections[BKS_SECTION_EH_FRAME]};
    if (header->size && !cfi->section.size) {
        BKS_TRY(bks_cfi_header_target(header, cfi->memory, &cfi->section.address, fault));
        cfi->section.size = UINT64_MAX - cfi->section.address;
        cfi->section.data = NULL;
    }
    bks_status status = search(target, cfi, header, pc, fde, fault);
    if (status != BKS_ERROR_NOT_FOUND)
        return status;
    cfi->section = module->sections[BKS_SECTION_DEBUG_FRAME];
    cfi->is_debug_frame = true;
    cfi->bias = module->base;
    return search(target, cfi, NULL, pc, fde, fault);
}

/* Out of line, so that the other formats do not pay for its stack. */
BKS_NOINLINE static bks_status find_dwarf_row(bks_target *target, const bks_module *module,
                                              uint64_t pc, uint64_t lookup, bks_row *row,
                                              bks_fault *fault) {
    bks_cfi cfi;
    bks_fde fde;
    BKS_TRY(bks_module_find_fde(target, module, lookup, &cfi, &fde, fault));
    BKS_TRY(bks_effort_spend(target, fde.cie.program.size + fde.program.size, pc, fault));
    BKS_TRY(bks_cfi_row(&cfi, &fde, lookup, row, fault));
    return bks_row_may_land(target->cpu, row) ? bks_check_landing(target, &fde, pc, fault) : BKS_OK;
}

bks_status bks_module_find_row(bks_target *target, const bks_module *module, uint64_t pc,
                               bool is_return_address, bks_row *row, bks_method *method,
                               bks_fault *fault) {
    /* A call can be a function's last instruction, so its return address may already lie in the
     * next function. */
    uint64_t lookup = is_return_address ? pc - 1 : pc;
    bool is_x86 = target->cpu->arch == BKS_ARCH_X86_64;
    if (is_x86 && module->sections[BKS_SECTION_ORC].size) {
        *method = BKS_METHOD_ORC;
        return bks_orc_find_row(module, &target->memory, lookup, row, fault);
    }
    if (is_x86 &&
        ((module->flags & BKS_MODULE_WIN64) || module->sections[BKS_SECTION_PDATA].size)) {
        *method = BKS_METHOD_WIN64;
        return bks_win64_find_row(module, &target->memory, pc, is_return_address, row, fault);
    }
    *method = BKS_METHOD_DWARF;
    return find_dwarf_row(target, module, pc, lookup, row, fault);
}

bool bks_peek_row(bks_target *target, uint64_t pc, bks_row *row) {
    bks_module module;
    bks_pin pin = NULL;
    bks_method method;
    bks_fault ignored;
    bool found = bks_target_pin_module(target, pc, &module, &pin) == BKS_OK &&
                 bks_module_find_row(target, &module, pc, false, row, &method, &ignored) == BKS_OK;
    bks_registry_unpin(pin);
    return found;
}
