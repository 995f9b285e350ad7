#include "base/sized.h"
#include "format/dwarf/constants.h"
#include "unwind/rows/tables.h"

static bks_status follow(bks_target *target, uint8_t encoding, uint64_t *pointer) {
    if (!*pointer || !(encoding & DW_EH_PE_indirect))
        return BKS_OK;
    return bks_target_read(target, *pointer, pointer, sizeof *pointer);
}

static uint64_t entry_address(const bks_module *module, const bks_cfi *cfi, const bks_fde *fde) {
    if (cfi->is_debug_frame)
        return 0;
    /* A region's table lies in its record, and holds only absolute pointers. */
    const bks_section *record = &module->sections[BKS_SECTION_REGION];
    uint64_t into = bks_address(cfi->section.data) - bks_address(record->data);
    return (into < record->size ? record->address + into : cfi->section.address) + fde->offset;
}

static bks_status describe(bks_target *target, const bks_module *module, uint64_t address,
                           bks_procedure *procedure) {
    bks_cfi cfi;
    bks_fde fde;
    bks_row row;
    bks_fault ignored;
    BKS_TRY(bks_module_find_fde(target, module, address, &cfi, &fde, &ignored));
    BKS_TRY(bks_cfi_row(&cfi, &fde, address, &row, &ignored));
    *procedure = (bks_procedure){.size = sizeof *procedure,
                                 .start = fde.start,
                                 .end = fde.end,
                                 .row_end = bks_min(row.end, fde.end),
                                 .personality = fde.cie.personality,
                                 .language_data = fde.lsda,
                                 .entry = entry_address(module, &cfi, &fde),
                                 .jit = module->flags & BKS_MODULE_JIT};
    BKS_TRY(bks_cfi_pushed_arguments(&cfi, &fde, address, &procedure->pushed_arguments, &ignored));
    /* A dump may hold the tables and lack the data that they point to. */
    if (follow(target, fde.cie.personality_encoding, &procedure->personality) != BKS_OK)
        procedure->personality = 0;
    if (follow(target, fde.cie.lsda_encoding, &procedure->language_data) != BKS_OK)
        procedure->language_data = 0;
    return BKS_OK;
}

bks_status bks_target_find_procedure(bks_target *target, uint64_t address,
                                     bks_procedure *procedure) {
    if (!bks_sized_is_sound(procedure, BKS_SIZE_THROUGH(bks_procedure, jit)))
        return BKS_ERROR_ARGUMENT;
    bks_module module;
    bks_origin origin = {0};
    bks_procedure ours;
    bks_status status = bks_space_find(target, address, &module, &origin);
    while (status == BKS_OK &&
           (status = describe(target, &module, address, &ours)) == BKS_ERROR_NOT_FOUND)
        status = bks_space_find_foreign(target, address, false, &module, &origin);
    bks_registry_unpin(origin.pin);
    if (status == BKS_OK)
        bks_sized_export(procedure, &ours, sizeof ours);
    return status;
}
