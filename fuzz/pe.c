/* A PE image, as a file and as loaded, or a COFF object: sections, symbols, exports, names, the
 * function table and the stack map.
 *
 * Covers: src/image/pe/pe.c src/image/pe/coff.c src/symbol/pe_names.c src/roots/file_coff.c
 * src/tables/win64_tables.c */
#include "base/memory.h"
#include "containers/checks.h"
#include "symbol/pe_names.h"

enum { MAX_ITEMS = 48 };

static void check_name(bks_coff_name name, bks_span file) {
    FUZZ_CHECK(name.length >= 0);
    check_within((bks_span){(const uint8_t *)name.text, (size_t)name.length}, file);
}

static void check_coff(const bks_coff *coff) {
    for (size_t i = 0; i < bks_min(coff->section_count, MAX_ITEMS); i++) {
        bks_coff_section section;
        bks_span bytes;
        FUZZ_CHECK(bks_coff_section_at(coff, i, &section));
        check_name(bks_coff_section_name(coff, i), coff->file);
        if (bks_coff_section_bytes(coff, &section, &bytes))
            check_within(bytes, coff->file);
        if (bks_coff_relocations(coff, &section, &bytes))
            check_within(bytes, coff->file);
    }
    for (size_t i = 0; i < bks_min(coff->symbol_count, MAX_ITEMS); i++) {
        bks_coff_symbol symbol;
        FUZZ_CHECK(bks_coff_symbol_at(coff, i, &symbol));
        check_name(symbol.name, coff->file);
        check_within(symbol.aux, coff->symbols);
    }
}

static void check_rva(bks_pe_names *names, uint32_t rva) {
    const bks_pe *pe = &names->pe;
    uint8_t copy[32];
    bks_span view;
    check_within(bks_pe_from(pe, rva), pe->coff.file);
    bool is_read = bks_pe_read(pe, rva, copy, sizeof copy);
    if (bks_pe_view(pe, rva, sizeof copy, &view))
        FUZZ_CHECK(is_read && !memcmp(view.data, copy, sizeof copy));
    uint32_t start;
    const char *name = bks_pe_names_find(names, rva, &start);
    bks_writer plain = {0};
    FUZZ_CHECK(!name || *name);
    if (name && bks_undecorate(name, &plain))
        FUZZ_CHECK(strlen((const char *)plain.data) == plain.size - 1);
    bks_writer_deinit(&plain);
}

static void check_image(bks_span file, bks_pe_form form) {
    bks_pe_names names = {0};
    const bks_pe *pe = &names.pe;
    bks_error error = {0};
    if (!check_outcome(bks_pe_parse(file, form, &names.pe, &error), &error))
        return;
    check_coff(&pe->coff);
    bks_module module = {0};
    bks_pe_describe(pe, 0, &module);
    check_within((bks_span){module.build_id, module.build_id_size}, file);
    for (size_t i = 0; i < BKS_SECTION_CAPACITY; i++)
        check_within(bks_section_span(&module.sections[i]), file);
    bks_pe_exports exports = bks_pe_find_exports(pe);
    fuzz_touch_text(exports.name);
    for (size_t i = 0; i < bks_min(exports.count, MAX_ITEMS); i++) {
        bks_pe_export found;
        FUZZ_CHECK(bks_pe_export_at(pe, &exports, i, &found));
        fuzz_touch_text(found.name);
        check_rva(&names, found.rva + 1);
    }
    bks_coff_section section;
    for (size_t i = 0; i < MAX_ITEMS && bks_coff_section_at(&pe->coff, i, &section); i++) {
        check_rva(&names, section.rva + section.virtual_size / 2);
        check_rva(&names, section.rva + section.virtual_size - 1);
    }
    bks_pe_names_deinit(&names);
}

void fuzz_one(bks_span input) {
    bks_span file = sandbox_enter(input);
    bks_coff coff;
    bks_error error = {0};
    if (check_outcome(bks_coff_parse(file, &coff, &error), &error))
        check_coff(&coff);
    check_image(file, BKS_PE_FILE);
    check_image(file, BKS_PE_LOADED);
    check_tables_of_input();
    check_stack_map_of_input();
    sandbox_leave();
}
