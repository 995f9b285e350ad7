#include "image/elf/symtab.h"

#include "image/elf/loaded.h"

#include "arch/cpu.h"

static bool find_by_type(const bks_elf *elf, uint32_t type, bks_elf_section *section) {
    for (size_t i = 0; bks_elf_section_at(elf, i, section); i++)
        if (section->type == type)
            return true;
    return false;
}

bool bks_symtab_open(const bks_elf *elf, uint32_t type, bks_symtab *table) {
    bks_elf_section entries, names, wide;
    *table = (bks_symtab){.elf = elf};
    if (!find_by_type(elf, type, &entries) || !bks_elf_section_at(elf, entries.link, &names) ||
        !bks_elf_section_bytes(elf, &entries, &table->entries) ||
        !bks_elf_section_bytes(elf, &names, &table->names))
        return false;
    table->names = bks_strings_trim(table->names);
    if (type == BKS_SHT_SYMTAB && find_by_type(elf, BKS_SHT_SYMTAB_SHNDX, &wide))
        (void)bks_elf_section_bytes(elf, &wide, &table->wide_indexes);
    table->count = table->entries.size / sizeof(bks_elf_symbol);
    return true;
}

bool bks_symtab_open_loaded(uint64_t start, uint64_t bias, bks_symtab *table) {
    bks_loaded_elf image;
    bks_dynamic_symbols found;
    *table = (bks_symtab){0};
    if (!bks_loaded_here(start, bias, &image) || !bks_loaded_symbols(&image, &found))
        return false;
    bks_section entries = bks_loaded_rest(&image, found.symbols);
    bks_section names = bks_loaded_rest(&image, found.names);
    table->entries = bks_section_span(&entries);
    table->names = bks_strings_trim((bks_span){names.data, bks_min(names.size, found.names_size)});
    table->count = found.count;
    return true;
}

static const char *name_of(const bks_symtab *table, const bks_elf_symbol *symbol) {
    return bks_strings_at(table->names, symbol->name, "");
}

static bool symbol_at(const bks_symtab *table, size_t index, bks_elf_symbol *symbol) {
    return index < table->count &&
           bks_span_copy(table->entries, index * sizeof *symbol, symbol, sizeof *symbol);
}

bool bks_symtab_at(const bks_symtab *table, size_t index, bks_symtab_entry *entry) {
    bks_elf_symbol symbol;
    if (!symbol_at(table, index, &symbol))
        return false;
    *entry = (bks_symtab_entry){.name = name_of(table, &symbol),
                                .address = symbol.value,
                                .size = symbol.size,
                                .type = symbol.info & BKS_STT_MASK,
                                .binding = symbol.info >> 4};
    uint32_t home = symbol.section < BKS_SHN_LORESERVE ? symbol.section : BKS_SHN_UNDEF;
    if (symbol.section == BKS_SHN_XINDEX)
        (void)bks_span_copy(table->wide_indexes, index * sizeof home, &home, sizeof home);
    entry->section_index = home;
    if (home != BKS_SHN_UNDEF && !table->elf) {
        bool is_code = entry->type == BKS_STT_FUNC || entry->type == BKS_STT_GNU_IFUNC;
        entry->section =
            (bks_elf_section){.type = BKS_SHT_PROGBITS, .flags = is_code ? BKS_SHF_EXECINSTR : 0};
    } else if (home != BKS_SHN_UNDEF && bks_elf_section_at(table->elf, home, &entry->section) &&
               table->elf->header.type == BKS_ET_REL) {
        entry->address += entry->section.address;
    }
    return true;
}

static bool find_in(const bks_elf *elf, uint32_t type, const char *name, uint64_t *address) {
    bks_symtab table;
    bks_elf_symbol symbol;
    bks_symtab_entry entry;
    if (!bks_symtab_open(elf, type, &table))
        return false;
    for (size_t i = 0; symbol_at(&table, i, &symbol); i++) {
        if (symbol.section != BKS_SHN_UNDEF && strcmp(name_of(&table, &symbol), name) == 0 &&
            bks_symtab_at(&table, i, &entry)) {
            *address = entry.address;
            return true;
        }
    }
    return false;
}

bool bks_symtab_find(const bks_elf *elf, const char *name, uint64_t *address) {
    return find_in(elf, BKS_SHT_DYNSYM, name, address) ||
           find_in(elf, BKS_SHT_SYMTAB, name, address);
}

static bool apply(const bks_symtab *table, const bks_elf_rela *rela, uint64_t address,
                  uint8_t *bytes, size_t size) {
    const bks_cpu *cpu = bks_cpu_for_elf(table->elf->header.machine);
    const bks_relocation_kind *kind = cpu ? bks_cpu_relocation(cpu, rela->type) : NULL;
    if (!kind || kind->base == BKS_RELOCATION_LOAD_BIAS)
        return true;
    bks_symtab_entry symbol;
    if (!bks_symtab_at(table, rela->symbol, &symbol) || !bks_fits(rela->offset, kind->size, size))
        return false;
    uint64_t value = symbol.address + (uint64_t)rela->addend;
    if (kind->base == BKS_RELOCATION_FROM_PLACE)
        value -= address + rela->offset;
    memcpy(bytes + rela->offset, &value, kind->size);
    return true;
}

bool bks_symtab_relocate(const bks_elf *elf, size_t index, uint64_t address, uint8_t *bytes,
                         size_t size) {
    bks_elf_section section;
    for (size_t i = 0; bks_elf_section_at(elf, i, &section); i++) {
        if (section.type != BKS_SHT_RELA || section.info != index)
            continue;
        bks_symtab table;
        bks_span list;
        bks_elf_rela rela;
        if (!bks_symtab_open(elf, BKS_SHT_SYMTAB, &table) ||
            !bks_elf_section_bytes(elf, &section, &list))
            return false;
        for (size_t at = 0; bks_span_copy(list, at, &rela, sizeof rela); at += sizeof rela)
            if (!apply(&table, &rela, address, bytes, size))
                return false;
        break;
    }
    return true;
}
