#include <stdlib.h>

#include "image/pe/pe.h"
#include "roots/file.h"

static uint64_t place_of(const bks_file_map *found, const bks_coff *coff,
                         const bks_coff_symbol *symbol) {
    bks_coff_section section;
    if (symbol->section <= 0 || !bks_coff_section_at(coff, (size_t)symbol->section - 1, &section))
        return 0;
    return symbol->value +
           (found->is_linked ? found->image_base + section.rva : section.raw_offset);
}

static bks_status relocate(bks_file_map *found, const bks_coff *coff,
                           const bks_coff_section *section, bks_error *error) {
    bks_span table;
    if (!bks_coff_relocations(coff, section, &table))
        return bks_fail(error, BKS_ERROR_TRUNCATED, "the file lacks its relocations' bytes");
    bks_coff_relocation relocation;
    for (size_t i = 0; bks_coff_relocation_at(table, i, &relocation); i++) {
        bks_mapped_function *function =
            bks_map_section_function_at(found->section, relocation.offset);
        bks_coff_symbol symbol;
        if (!function)
            continue;
        if (relocation.type != BKS_REL_AMD64_ADDR64 ||
            !bks_coff_symbol_at(coff, relocation.symbol, &symbol))
            return bks_fail_at(error, BKS_ERROR_MALFORMED, function->field,
                               "the stack map has a relocation that gives no address");
        bks_mapped_function_move(function, function->view.address + place_of(found, coff, &symbol));
    }
    return BKS_OK;
}

/* A short name fills its field without a NUL, so it needs a copy. */
static const char *whole_name(const bks_coff *coff, bks_coff_name name, char *copy, size_t size) {
    if ((size_t)name.length >= size) {
        uint8_t end = 1;
        uint64_t offset = bks_address(name.text + name.length) - bks_address(coff->file.data);
        return bks_span_copy(coff->file, offset, &end, 1) && !end ? name.text : NULL;
    }
    return name.length ? memcpy(copy, name.text, (size_t)name.length) : NULL;
}

static bks_status name_from_symbols(bks_file_map *found, const bks_coff *coff, bks_error *error) {
    enum { SHORT_NAME_SIZE = 9 };
    bks_coff_symbol symbol;
    for (size_t i = 0; bks_coff_symbol_at(coff, i, &symbol); i += 1U + symbol.aux_count)
        if (symbol.type == BKS_COFF_TYPE_FUNCTION && symbol.section > 0 &&
            !bks_file_map_note(found, place_of(found, coff, &symbol), i))
            return bks_fail_no_memory(error);
    found->names = calloc(found->section->function_count + 1, SHORT_NAME_SIZE);
    if (!found->names)
        return bks_fail_no_memory(error);
    for (size_t i = 0; i < found->section->function_count; i++) {
        bks_mapped_function *function = &found->section->functions[i];
        if (bks_coff_symbol_at(coff, bks_file_map_symbol(found, function->view.address), &symbol))
            function->view.name =
                whole_name(coff, symbol.name, found->names + i * SHORT_NAME_SIZE, SHORT_NAME_SIZE);
        if (!found->is_linked)
            bks_mapped_function_move(function, 0);
    }
    return BKS_OK;
}

static bks_status name_from_exports(bks_file_map *found, const bks_pe *pe, bks_error *error) {
    bks_pe_exports exports = bks_pe_find_exports(pe);
    bks_pe_export entry;
    bks_map_deinit(&found->symbols, NULL);
    for (size_t i = 0; bks_pe_export_at(pe, &exports, i, &entry); i++)
        if (entry.rva && !bks_file_map_note(found, found->image_base + entry.rva, i))
            return bks_fail_no_memory(error);
    for (size_t i = 0; i < found->section->function_count; i++) {
        bks_site_function *function = &found->section->functions[i].view;
        if (!function->name &&
            bks_pe_export_at(pe, &exports, bks_file_map_symbol(found, function->address), &entry))
            function->name = entry.name;
    }
    return BKS_OK;
}

bks_status bks_file_map_read_coff(bks_span file, bks_file_map *found, bks_error *error) {
    bks_pe pe = {0};
    found->arch = BKS_ARCH_X86_64;
    found->is_linked = bks_is_pe(file);
    BKS_TRY(found->is_linked ? bks_pe_parse(file, BKS_PE_FILE, &pe, error)
                             : bks_coff_parse(file, &pe.coff, error));
    /* Most linkers cut an image's section names to 8 letters. */
    bks_coff_section section;
    if (!bks_coff_find_section(&pe.coff, ".llvm_stackmaps", &section) &&
        !bks_coff_find_section(&pe.coff, ".llvm_st", &section))
        return bks_file_map_missing(error);
    bool is_whole = bks_coff_section_bytes(&pe.coff, &section, &found->bytes);
    if (found->is_linked)
        found->bytes.size = bks_min(found->bytes.size, section.virtual_size);
    found->image_base = pe.header.image_base;
    found->address = found->image_base + section.rva;
    BKS_TRY(bks_file_map_parse(found, is_whole, error));
    if (!found->is_linked)
        BKS_TRY(relocate(found, &pe.coff, &section, error));
    BKS_TRY(name_from_symbols(found, &pe.coff, error));
    return found->is_linked ? name_from_exports(found, &pe, error) : BKS_OK;
}
