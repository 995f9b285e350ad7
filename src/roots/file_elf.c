#include "arch/cpu.h"
#include "image/elf/symtab.h"
#include "roots/file.h"

/* Every section of an object starts at address 0, so there a place is an offset in the file. */
static uint64_t place_of(const bks_file_map *found, const bks_symtab_entry *symbol) {
    return symbol->address +
           (found->is_linked ? 0 : symbol->section.offset - symbol->section.address);
}

/* The definition in this file counts, even where another module's would take its name. */
static bks_status relocate(bks_file_map *found, const bks_symtab *symbols, const bks_elf_rela *rela,
                           bks_error *error) {
    bks_mapped_function *function =
        bks_map_section_function_at(found->section, rela->offset - found->address);
    if (!function)
        return BKS_OK;
    const bks_relocation_kind *kind =
        bks_cpu_relocation(bks_cpu_for(found->arch, false), rela->type);
    bks_symtab_entry symbol = {0};
    if (!kind || kind->size != sizeof(uint64_t) || kind->base == BKS_RELOCATION_FROM_PLACE ||
        (kind->base == BKS_RELOCATION_SYMBOL && !bks_symtab_at(symbols, rela->symbol, &symbol)))
        return bks_fail_at(error, BKS_ERROR_MALFORMED, function->field,
                           "the stack map has a relocation of type %" PRIu32 " to symbol %" PRIu32
                           ", which gives no address,",
                           rela->type, rela->symbol);
    if (symbol.name && *symbol.name && symbol.type != BKS_STT_SECTION && !rela->addend)
        function->view.name = symbol.name;
    bks_mapped_function_move(function, place_of(found, &symbol) + (uint64_t)rela->addend);
    return BKS_OK;
}

static bks_status relocate_all(bks_file_map *found, const bks_elf *elf, size_t index,
                               bks_error *error) {
    bks_symtab symbols;
    (void)bks_symtab_open(elf, found->is_linked ? BKS_SHT_DYNSYM : BKS_SHT_SYMTAB, &symbols);
    bks_elf_section section;
    /* Tables do not overlap in a sound file, which bounds the work for any other. */
    uint64_t budget = elf->file.size;
    for (size_t i = 0; bks_elf_section_at(elf, i, &section); i++) {
        if (section.type != BKS_SHT_RELA ||
            (found->is_linked ? !(section.flags & BKS_SHF_ALLOC) : section.info != index))
            continue;
        bks_span table;
        bks_elf_rela rela;
        if (!bks_elf_section_bytes(elf, &section, &table) || table.size > budget)
            return bks_fail(error, BKS_ERROR_TRUNCATED, "the file lacks its relocations' bytes");
        budget -= table.size;
        for (size_t at = 0; bks_span_copy(table, at, &rela, sizeof rela); at += sizeof rela)
            BKS_TRY(relocate(found, &symbols, &rela, error));
    }
    return BKS_OK;
}

static bks_status name_functions(bks_file_map *found, const bks_elf *elf, bks_error *error) {
    bks_symtab symbols;
    bks_symtab_entry symbol;
    if (!bks_symtab_open(elf, BKS_SHT_SYMTAB, &symbols))
        (void)bks_symtab_open(elf, BKS_SHT_DYNSYM, &symbols);
    for (size_t i = 0; bks_symtab_at(&symbols, i, &symbol); i++)
        if (symbol.type == BKS_STT_FUNC && symbol.section.size &&
            !bks_file_map_note(found, place_of(found, &symbol), i))
            return bks_fail_no_memory(error);
    for (size_t i = 0; i < found->section->function_count; i++) {
        bks_mapped_function *function = &found->section->functions[i];
        if (!function->view.name &&
            bks_symtab_at(&symbols, bks_file_map_symbol(found, function->view.address), &symbol))
            function->view.name = symbol.name;
        if (!found->is_linked)
            bks_mapped_function_move(function, 0);
    }
    return BKS_OK;
}

bks_status bks_file_map_read_elf(bks_span file, bks_file_map *found, bks_error *error) {
    bks_elf elf;
    BKS_TRY(bks_elf_parse(file, &elf, error));
    const bks_cpu *cpu = bks_cpu_for_elf(elf.header.machine);
    if (!cpu) {
        const char *name = bks_elf_machine_name(elf.header.machine);
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "ELF machine %u (%s) is not supported",
                        elf.header.machine, name ? name : "unknown");
    }
    if (elf.header.sections_offset && !elf.section_count)
        return bks_fail(error, BKS_ERROR_TRUNCATED, "the file ends before its section table does");
    size_t index = 0;
    bks_elf_section section;
    do
        if (!bks_elf_section_at(&elf, ++index, &section))
            return bks_file_map_missing(error);
    while (strcmp(bks_elf_section_name(&elf, &section), ".llvm_stackmaps") != 0);
    found->arch = cpu->arch;
    found->is_linked = elf.header.type != BKS_ET_REL;
    found->address = found->is_linked ? section.address : 0;
    found->build_id = bks_elf_build_id(&elf);
    BKS_TRY(bks_file_map_parse(found, bks_elf_section_bytes(&elf, &section, &found->bytes), error));
    BKS_TRY(relocate_all(found, &elf, index, error));
    return name_functions(found, &elf, error);
}
