/* An ELF file: its sections, notes, symbols, relocations, unwind tables and stack map.
 *
 * Covers: src/image/elf/elf.c src/image/elf/note.c src/image/elf/symtab.c src/symbol/elf_names.c
 * src/roots/file_elf.c src/tables/elf_tables.c */
#include <stdlib.h>

#include "containers/checks.h"
#include "image/elf/note.h"
#include "symbol/elf_names.h"

enum { MAX_SECTIONS = 64, MAX_SYMBOLS = 24 };

static void check_notes(bks_span bytes, uint64_t alignment) {
    bks_reader reader = bks_reader_over(bytes);
    for (bks_elf_note note; bks_elf_next_note(&reader, alignment, &note);) {
        check_within(note.name, bytes);
        check_within(note.descriptor, bytes);
    }
    (void)bks_elf_find_anchor(bytes, alignment, 0);
}

/* Relocations replace bytes, so a second pass changes nothing. */
static void check_relocation(const bks_elf *elf, size_t index, bks_span bytes) {
    uint8_t *once = memcpy(malloc(bytes.size), bytes.data, bytes.size);
    bool is_sound = bks_symtab_relocate(elf, index, 0, once, bytes.size);
    uint8_t *twice = memcpy(malloc(bytes.size), once, bytes.size);
    FUZZ_CHECK(bks_symtab_relocate(elf, index, 0, twice, bytes.size) == is_sound);
    FUZZ_CHECK(!memcmp(once, twice, bytes.size));
    free(once);
    free(twice);
}

static void check_sections(const bks_elf *elf) {
    bks_elf_section section;
    for (size_t i = 0; i < bks_min(elf->section_count, MAX_SECTIONS); i++) {
        FUZZ_CHECK(bks_elf_section_at(elf, i, &section));
        fuzz_touch_text(bks_elf_section_name(elf, &section));
        bks_span bytes;
        if (!bks_elf_section_bytes(elf, &section, &bytes) || !bytes.size)
            continue;
        check_within(bytes, elf->file);
        if (section.type == BKS_SHT_NOTE)
            check_notes(bytes, section.alignment);
        if (elf->header.type == BKS_ET_REL)
            check_relocation(elf, i, bytes);
    }
}

/* The crash handler's scan and the symbolizer's index must agree. */
static void check_name(const bks_elf *elf, bks_elf_names *names, uint64_t address) {
    bks_elf_name scanned;
    bks_elf_name indexed;
    bool is_named = bks_elf_names_scan(elf, address, &scanned);
    FUZZ_CHECK(bks_elf_names_find(names, address, &indexed) ==
               (is_named ? BKS_OK : BKS_ERROR_NOT_FOUND));
    if (!is_named)
        return;
    check_within((bks_span){(const uint8_t *)indexed.text, indexed.length}, elf->file);
    FUZZ_CHECK(indexed.start <= address && indexed.start == scanned.start);
    FUZZ_CHECK(indexed.length && indexed.length == scanned.length &&
               !memcmp(indexed.text, scanned.text, indexed.length));
}

static void check_symbols(const bks_elf *elf) {
    bks_symtab table;
    if (!bks_symtab_open(elf, BKS_SHT_SYMTAB, &table) &&
        !bks_symtab_open(elf, BKS_SHT_DYNSYM, &table))
        return;
    bks_elf_names names = {0};
    bks_elf_names_add(&names, elf);
    bks_symtab_entry symbol;
    /* The globals come last. */
    for (size_t i = table.count - bks_min(table.count, MAX_SYMBOLS); i < table.count; i++) {
        FUZZ_CHECK(bks_symtab_at(&table, i, &symbol));
        uint64_t address;
        FUZZ_CHECK(!symbol.section.size || bks_symtab_find(elf, symbol.name, &address));
        check_name(elf, &names, symbol.address + symbol.size / 2);
    }
    bks_elf_names_deinit(&names);
}

void fuzz_one(bks_span input) {
    bks_span file = sandbox_enter(input);
    bks_elf elf;
    bks_error error = {0};
    if (check_outcome(bks_elf_parse(file, &elf, &error), &error)) {
        check_within(bks_elf_build_id(&elf), file);
        check_sections(&elf);
        check_symbols(&elf);
    }
    check_tables_of_input();
    check_stack_map_of_input();
    sandbox_leave();
}
