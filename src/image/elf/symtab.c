#include "image/elf/symtab.h"

typedef struct relocation_kind {
    uint16_t machine, type;
    uint8_t size;
    bool is_relative;
} relocation_kind;

enum { X86_64 = 62, AARCH64 = 183 };

static const relocation_kind relocation_kinds[] = {
    {X86_64, 10, 4, false},   /* R_X86_64_32 */
    {X86_64, 1, 8, false},    /* R_X86_64_64 */
    {X86_64, 2, 4, true},     /* R_X86_64_PC32 */
    {X86_64, 11, 4, false},   /* R_X86_64_32S */
    {X86_64, 24, 8, true},    /* R_X86_64_PC64 */
    {AARCH64, 257, 8, false}, /* R_AARCH64_ABS64 */
    {AARCH64, 258, 4, false}, /* R_AARCH64_ABS32 */
    {AARCH64, 260, 8, true},  /* R_AARCH64_PREL64 */
    {AARCH64, 261, 4, true},  /* R_AARCH64_PREL32 */
};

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
                                .type = symbol.info & 0xf,
                                .binding = symbol.info >> 4};
    uint32_t home = symbol.section < BKS_SHN_LORESERVE ? symbol.section : BKS_SHN_UNDEF;
    if (symbol.section == BKS_SHN_XINDEX)
        (void)bks_span_copy(table->wide_indexes, index * sizeof home, &home, sizeof home);
    if (home != BKS_SHN_UNDEF && bks_elf_section_at(table->elf, home, &entry->section) &&
        table->elf->header.type == BKS_ET_REL)
        entry->address += entry->section.address;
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
    for (size_t i = 0; i < BKS_COUNT(relocation_kinds); i++) {
        const relocation_kind *kind = &relocation_kinds[i];
        if (kind->machine != table->elf->header.machine || kind->type != rela->type)
            continue;
        bks_symtab_entry symbol;
        if (!bks_symtab_at(table, rela->symbol, &symbol) ||
            !bks_fits(rela->offset, kind->size, size))
            return false;
        uint64_t value = symbol.address + (uint64_t)rela->addend;
        if (kind->is_relative)
            value -= address + rela->offset;
        memcpy(bytes + rela->offset, &value, kind->size);
        break;
    }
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
