/* A registered table is an .eh_frame of unknown size. Here an entry's offset is its address. */
#include "format/dwarf/constants.h"
#include "format/registered/unwinders.h"

/* The start of an entry, after its length. The longest range is two aligned words. */
typedef struct entry_head {
    uint32_t cie_distance;
    uint8_t range[24];
} entry_head;

static bks_cfi all_of_memory(const bks_fde_search *search, const bks_registered_fde *table) {
    return (bks_cfi){.cpu = search->cpu,
                     .memory = search->memory,
                     .section = {0, UINT64_MAX, NULL},
                     .text_base = table->text_base,
                     .data_base = table->data_base};
}

/* Takes the range alone, so that a long FDE costs no more than a short one. fde->cie is that of
 * the FDE before, and mostly of this one too. */
static bks_status read_range(const bks_cfi *cfi, const entry_head *head, size_t size, bks_fde *fde,
                             bks_registered_fde *entry) {
    uint64_t field = entry->address + sizeof(uint32_t);
    bks_fault ignored;
    if (fde->cie.offset != field - head->cie_distance)
        BKS_TRY(bks_cfi_cie_at(cfi, field - head->cie_distance, &fde->cie, &ignored));
    bks_reader reader = bks_reader_over((bks_span){head->range, size - sizeof head->cie_distance});
    const bks_pointer_bases none = {0};
    entry->start = bks_cfi_read_address(cfi, fde, &reader, field + sizeof head->cie_distance);
    entry->end = entry->start +
                 bks_read_encoded(&reader, fde->cie.fde_encoding & DW_EH_PE_FORMAT_MASK, &none);
    return reader.failed ? BKS_ERROR_MALFORMED : BKS_OK;
}

bks_status bks_scan_registered(bks_fde_search *search, const bks_registered_fde *table,
                               bool *is_known) {
    const bks_cfi cfi = all_of_memory(search, table);
    bks_registered_fde entry = *table;
    bks_fde fde = {.cie.offset = UINT64_MAX};
    for (uint32_t length; search->visit; entry.address += sizeof length + length) {
        BKS_TRY(bks_search_step(search));
        if (!bks_search_read(search, entry.address, &length, sizeof length))
            return bks_search_note_damage(search);
        if (!length)
            break;
        entry_head head;
        size_t size = bks_min(length, sizeof head);
        if (length < sizeof head.cie_distance || length > BKS_CFI_MAX_ENTRY_SIZE ||
            !bks_search_read(search, entry.address + sizeof length, &head, size))
            return bks_search_note_damage(search);
        if (!head.cie_distance)
            continue;
        bks_status status = read_range(&cfi, &head, size, &fde, &entry);
        if (status != BKS_OK)
            return status == BKS_ERROR_NO_MEMORY ? status : bks_search_note_damage(search);
        /* A linker leaves the FDE of a discarded function at address 0. */
        if (entry.start && bks_search_wants(search, entry.start, entry.end))
            BKS_TRY(search->visit(search, &entry));
        if (is_known && search->is_known && search->is_known(search, &entry)) {
            *is_known = true;
            break;
        }
        is_known = NULL; /* only a table's first FDE is asked about */
    }
    return BKS_OK;
}

static bool is_padding(bks_span program) {
    for (size_t i = 0; i < program.size; i++)
        if (program.data[i] != DW_CFA_nop)
            return false;
    return true;
}

bks_status bks_load_registered(const bks_fde_search *search, const bks_registered_fde *found,
                               bks_cfi *cfi, bks_fde *fde) {
    bks_fault ignored;
    *cfi = all_of_memory(search, found);
    bks_status status = bks_cfi_fde_at(cfi, found->address, fde, &ignored);
    if (status == BKS_ERROR_NO_MEMORY)
        return status;
    if (status != BKS_OK || fde->start != found->start || fde->end != found->end ||
        (is_padding(fde->cie.program) && is_padding(fde->program)))
        return BKS_ERROR_NOT_FOUND;
    return BKS_OK;
}

bks_status bks_search_registered(bks_fde_search *search, const bks_list_site *site) {
    if (site->kind == BKS_LIST_LIBGCC)
        return bks_search_libgcc(search, site);
    return site->kind == BKS_LIST_LLVM ? bks_search_llvm(search, site) : BKS_OK;
}
