#include <stdlib.h>

#include "image/pe/pe.h"
#include "roots/file.h"

static uint64_t place_of(const bks_file_map *found, const bks_coff *coff,
                         const bks_coff_symbol *symbol) {
    /* A weak function's code is under another symbol, which its first auxiliary word names. */
    bks_coff_symbol definition;
    uint32_t tag;
    if (symbol->storage_class == BKS_COFF_CLASS_WEAK_EXTERNAL &&
        symbol->section == BKS_COFF_UNDEFINED && bks_span_copy(symbol->aux, 0, &tag, sizeof tag) &&
        bks_coff_symbol_at(coff, tag, &definition))
        symbol = &definition;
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

/* A weak function f is defined as ".weak.f.default.OTHER", and a linker may keep only that. */
static bks_coff_name source_name(bks_coff_name name) {
    static const char prefix[] = ".weak.";
    static const char suffix[] = ".default";
    const int skip = sizeof prefix - 1;
    if (name.length <= skip || memcmp(name.text, prefix, sizeof prefix - 1) != 0)
        return name;
    for (int end = skip; end + (int)sizeof suffix - 1 <= name.length; end++)
        if (memcmp(name.text + end, suffix, sizeof suffix - 1) == 0)
            return (bks_coff_name){name.text + skip, end - skip};
    return name;
}

static bks_coff_name name_of(const bks_file_map *found, const bks_coff *coff, size_t function) {
    bks_coff_symbol symbol;
    size_t index = bks_file_map_symbol(found, found->section->functions[function].view.address);
    return bks_coff_symbol_at(coff, index, &symbol) ? source_name(symbol.name)
                                                    : (bks_coff_name){"", 0};
}

/* COFF names need not end in a NUL, so they are copied. */
static bks_status name_from_symbols(bks_file_map *found, const bks_coff *coff, bks_error *error) {
    bks_coff_symbol symbol;
    for (size_t i = 0; bks_coff_symbol_at(coff, i, &symbol); i += 1U + symbol.aux_count)
        if (symbol.type == BKS_COFF_TYPE_FUNCTION && symbol.section > 0 &&
            !bks_file_map_note(found, place_of(found, coff, &symbol), i))
            return bks_fail_no_memory(error);
    size_t size = 1;
    size_t named = 0;
    for (; named < found->section->function_count && size <= bks_coff_name_budget(coff); named++)
        size += (size_t)name_of(found, coff, named).length + 1;
    char *next = found->names = calloc(size, 1);
    if (!next)
        return bks_fail_no_memory(error);
    for (size_t i = 0; i < found->section->function_count; i++) {
        bks_mapped_function *function = &found->section->functions[i];
        bks_coff_name name = i < named ? name_of(found, coff, i) : (bks_coff_name){"", 0};
        if (name.length) {
            function->view.name = memcpy(next, name.text, (size_t)name.length);
            next += name.length + 1;
        }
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
