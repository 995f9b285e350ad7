/* pe_probe FILE prints what the readers find in a PE image or COFF object. With a count after it,
 * it reads that many damaged copies instead, tables included, and prints how many were accepted. */
#include <stdlib.h>

#include "os/file.h"
#include "support/random.h"
#include "tables/tables.h"

static bool is_quiet;

/* Formats even when quiet, so that sanitizers see every name being read. */
#define SHOW(...) ((void)(is_quiet ? snprintf(NULL, 0, __VA_ARGS__) : printf(__VA_ARGS__)))

static void show_coff(const bks_coff *coff) {
    bks_coff_section section;
    bks_coff_symbol symbol;
    for (size_t i = 0; bks_coff_section_at(coff, i, &section); i++) {
        bks_coff_name name = bks_coff_section_name(coff, i);
        bks_span bytes = {NULL, 0};
        (void)bks_coff_section_bytes(coff, &section, &bytes);
        SHOW("section %.*s %zu\n", name.length, name.text, bytes.size);
        bks_coff_relocation relocation;
        if (!bks_coff_relocations(coff, &section, &bytes))
            continue;
        for (size_t k = 0; bks_coff_relocation_at(bytes, k, &relocation); k++)
            SHOW("relocation %" PRIu32 " %u %" PRIu32 "\n", relocation.offset, relocation.type,
                 relocation.symbol);
    }
    for (size_t i = 0; bks_coff_symbol_at(coff, i, &symbol); i += 1U + symbol.aux_count)
        SHOW("symbol %.*s %" PRIu32 " %" PRId32 "\n", symbol.name.length, symbol.name.text,
             symbol.value, symbol.section);
}

static void show_image(const bks_pe *pe) {
    show_coff(&pe->coff);
    bks_pe_exports exports = bks_pe_find_exports(pe);
    bks_pe_export found;
    for (size_t i = 0; bks_pe_export_at(pe, &exports, i, &found); i++)
        SHOW("export %s %" PRIu32 "\n", found.name, found.rva);
    bks_pe_codeview codeview;
    if (!bks_pe_find_codeview(pe, &codeview))
        return;
    SHOW("codeview %s %" PRIu32 " ", codeview.path, codeview.age);
    for (size_t i = 0; i < BKS_PE_GUID_SIZE; i++)
        SHOW("%02x", codeview.id[i]);
    SHOW("\n");
}

static bks_status show(bks_span file, bks_pe_form form, bks_error *error) {
    bks_pe pe;
    if (!bks_is_pe(file)) {
        BKS_TRY(bks_coff_parse(file, &pe.coff, error));
        show_coff(&pe.coff);
        return BKS_OK;
    }
    BKS_TRY(bks_pe_parse(file, form, &pe, error));
    show_image(&pe);
    return BKS_OK;
}

static bool list_rows(bks_span file) {
    bks_tables *tables;
    if (bks_tables_parse(file, false, &tables, NULL) != BKS_OK)
        return false;
    const bks_table_row *row;
    for (bks_status status; (status = bks_tables_next(tables, &row, NULL)) != BKS_END;)
        if (status == BKS_OK)
            (void)bks_tables_find(tables, row->end - 1, &row, NULL);
    bks_tables_destroy(tables);
    return true;
}

static bool read_damaged(bks_span file, uint64_t *seed) {
    enum { HEADERS = 1024 };
    size_t size = random_below(seed, 8) ? file.size : 1 + random_below(seed, file.size);
    uint8_t *copy = malloc(size);
    if (!copy)
        abort();
    memcpy(copy, file.data, size);
    for (uint64_t left = 1 + random_below(seed, 16); left; left--)
        copy[random_below(seed, random_below(seed, 2) ? size : bks_min(size, HEADERS))] =
            (uint8_t)(random_below(seed, 4) ? random_next(seed) : UINT8_MAX);
    const bks_span damaged = {copy, size};
    bool accepted = list_rows(damaged);
    accepted |= show(damaged, BKS_PE_FILE, NULL) == BKS_OK;
    (void)show(damaged, BKS_PE_LOADED, NULL);
    free(copy);
    return accepted;
}

int main(int argc, char **argv) {
    bks_span file;
    bks_error error = {.message = "usage: pe_probe FILE [COUNT]"};
    if (argc < 2 || bks_os_map_file(argv[1], &file, &error) != BKS_OK ||
        (argc == 2 && show(file, BKS_PE_FILE, &error) != BKS_OK)) {
        (void)fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    if (argc == 2)
        return 0;
    is_quiet = true;
    uint64_t seed = 1;
    long accepted = 0;
    for (long left = strtol(argv[2], NULL, 10); left > 0; left--)
        accepted += read_damaged(file, &seed);
    printf("%ld\n", accepted);
    return 0;
}
