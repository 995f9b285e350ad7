#include "tables/tables.h"

static bks_status read_image(void *context, uint64_t address, void *buffer, size_t length) {
    const bks_pe_tables *image = context;
    return bks_pe_read(&image->pe, address - image->module.base, buffer, length)
               ? BKS_OK
               : BKS_ERROR_TRUNCATED;
}

static bks_status fail(bks_status status, uint64_t pc, const bks_fault *fault, bks_error *error) {
    return bks_fail(error, status, "the function at 0x%" PRIx64 ": %s (at 0x%" PRIx64 ")", pc,
                    fault->what, fault->where);
}

static bks_status next(bks_tables *tables, bks_row *row, bks_error *error) {
    bks_pe_tables *image = &tables->pe;
    const bks_win64_tables source = bks_win64_tables_of(&image->module, &image->memory);
    bks_fault fault;
    while (tables->pc >= tables->end) {
        if (bks_win64_entry_at(&source, image->index, &image->entry, &fault) != BKS_OK)
            return BKS_END;
        image->index++;
        tables->pc = source.base + image->entry.begin;
        tables->end = source.base + image->entry.end;
        if (tables->end < tables->pc)
            return bks_fail(error, BKS_ERROR_MALFORMED,
                            "the function at 0x%" PRIx64 " ends before it begins", tables->pc);
    }
    uint64_t start = source.base + image->entry.begin;
    bks_tables_show_entry(tables, ".pdata", start, tables->end);
    bks_status status = bks_win64_table_row(&source, image->entry, tables->pc, row, &fault);
    return status == BKS_OK ? status : fail(status, start, &fault, error);
}

static bks_status find(bks_tables *tables, uint64_t address, bks_row *row, bks_error *error) {
    const bks_pe_tables *image = &tables->pe;
    const bks_win64_tables source = bks_win64_tables_of(&image->module, &image->memory);
    bks_coff_section section;
    if (!bks_pe_section_of(&image->pe, address - source.base, &section) ||
        !(section.flags & BKS_SCN_EXECUTE))
        return BKS_ERROR_NOT_FOUND;
    bks_win64_entry entry;
    bks_fault fault;
    if (bks_win64_find_entry(&source, address, &entry, &fault) == BKS_OK)
        bks_tables_show_entry(tables, ".pdata", source.base + entry.begin, source.base + entry.end);
    else
        bks_tables_show_entry(tables, "leaf", address, address + 1);
    bks_status status =
        bks_win64_find_row(&image->module, &image->memory, address, false, row, &fault);
    return status == BKS_OK ? status : fail(status, tables->shown.entry_start, &fault, error);
}

bks_status bks_tables_init_pe(bks_tables *tables, bks_span file, bks_error *error) {
    bks_pe_tables *image = &tables->pe;
    BKS_TRY(bks_pe_parse(file, BKS_PE_FILE, &image->pe, error));
    uint64_t end;
    if (!bks_add(image->pe.header.image_base, UINT32_MAX, &end))
        return bks_fail(error, BKS_ERROR_MALFORMED, "the image's base is too high");
    bks_pe_describe(&image->pe, image->pe.header.image_base, &image->module);
    const bks_section *pdata = &image->module.sections[BKS_SECTION_PDATA];
    if (pdata->size && !pdata->data)
        return bks_fail(error, BKS_ERROR_TRUNCATED, "the function table lies outside the file");
    image->memory = (bks_memory){.context = image, .read = read_image};
    tables->cpu = &bks_cpu_win64;
    tables->rva_base = image->module.base;
    tables->rva_limit = bks_min(image->module.base, image->pe.header.image_size);
    tables->next = next;
    tables->find = find;
    return BKS_OK;
}
