/* Rows from a file's machine code. Its tables and symbols give only the functions' bounds. */
#include "image/elf/symtab.h"
#include "tables/tables.h"

typedef struct bounds {
    uint64_t start, end;
} bounds;

static void add_bounds(bks_writer *list, uint64_t start, uint64_t end) {
    if (start < end)
        bks_write_bytes(list, &(bounds){start, end}, sizeof(bounds));
}

static int by_start_then_longest(const void *a, const void *b) {
    const bounds *left = a, *right = b;
    int order = bks_compare(left->start, right->start);
    return order ? order : bks_compare(right->end, left->end);
}

static void sort_bounds(bks_writer *list) {
    if (list->data)
        bks_sort(list, sizeof(bounds), by_start_then_longest);
}

typedef struct linkage_table {
    uint64_t address, entry_size; /* the size is 0 if there is none, or once it has been split */
} linkage_table;

static linkage_table find_plt(const bks_elf *elf, const char *name) {
    enum { SMALL_ENTRY = 8, USUAL_ENTRY = 16 };
    bks_elf_section section;
    if (!bks_elf_find_section(elf, name, &section))
        return (linkage_table){0};
    return (linkage_table){section.address,
                           section.entry_size == SMALL_ENTRY ? SMALL_ENTRY : USUAL_ENTRY};
}

/* One FDE covers a whole PLT, but each of its entries is called on its own. */
static void add_fde(linkage_table *plts, size_t count, const bks_fde *fde, bks_writer *list) {
    enum { LARGEST_PLT = 1 << 24 };
    uint64_t start = fde->start;
    for (linkage_table *plt = plts; plt < plts + count; plt++) {
        if (fde->start != plt->address || fde->end - start > LARGEST_PLT)
            continue;
        for (; plt->entry_size && fde->end - start > plt->entry_size; start += plt->entry_size)
            add_bounds(list, start, start + plt->entry_size);
        plt->entry_size = 0;
    }
    add_bounds(list, start, fde->end);
}

static void list_fdes(const bks_tables *tables, const bks_elf *elf, bks_writer *list) {
    linkage_table plts[] = {find_plt(elf, ".plt"), find_plt(elf, ".plt.got"),
                            find_plt(elf, ".plt.sec")};
    size_t plt_count = tables->cpu->call_push ? BKS_COUNT(plts) : 0;
    for (size_t i = 0; i < BKS_COUNT(tables->elf.sections); i++) {
        bks_status status = BKS_OK;
        for (uint64_t offset = 0, before = UINT64_MAX; status != BKS_END && offset != before;) {
            bks_fde fde;
            bks_fault ignored;
            before = offset;
            status = bks_cfi_next_fde(&tables->elf.sections[i], &offset, &fde, &ignored);
            if (status == BKS_OK && fde.start < fde.end)
                add_fde(plts, plt_count, &fde, list);
        }
    }
}

/* For the functions that no FDE touches. `list` is sorted. */
static void list_symbols(const bks_elf *elf, bks_writer *list) {
    bks_symtab table;
    bks_symtab_entry symbol;
    bks_writer more = {0};
    if (!bks_symtab_open(elf, BKS_SHT_SYMTAB, &table) &&
        !bks_symtab_open(elf, BKS_SHT_DYNSYM, &table))
        return;
    for (size_t i = 0; bks_symtab_at(&table, i, &symbol); i++) {
        uint64_t end = symbol.address + symbol.size;
        const bounds *last = bks_last_at_or_below(list, sizeof *last, end - 1);
        if ((symbol.type == BKS_STT_FUNC || symbol.type == BKS_STT_GNU_IFUNC) &&
            symbol.section_index != BKS_SHN_UNDEF && (!last || last->end <= symbol.address))
            add_bounds(&more, symbol.address, end);
    }
    bks_write_part(list, &more);
    bks_writer_deinit(&more);
}

static bool find_elf_code(const bks_elf *elf, bounds range, bks_span *code) {
    enum { MAX_SEGMENTS = 256 };
    bks_elf_segment segment;
    bks_span bytes;
    for (size_t i = 0; i < MAX_SEGMENTS && bks_elf_segment_at(elf, i, &segment); i++)
        if (segment.type == BKS_PT_LOAD && (segment.flags & BKS_PF_X) &&
            bks_span_slice(elf->file, segment.offset, segment.file_size, &bytes) &&
            bks_span_slice(bytes, range.start - segment.address, range.end - range.start, code))
            return true;
    return false;
}

/* Segments may share their bytes, so that a small file could stand for any amount of code. */
static void add_function(bks_derivation *d, uint64_t start, bks_span code, uint64_t *bytes_left) {
    size_t count = bks_derived_count(d);
    if (code.size <= *bytes_left)
        bks_derivation_add(d, start, code);
    if (bks_derived_count(d) > count)
        *bytes_left -= code.size;
}

static void add_elf_functions(const bks_tables *tables, bks_span file, bks_derivation *d,
                              bks_writer *list) {
    bks_elf elf;
    uint64_t bytes_left = file.size;
    if (bks_elf_parse(file, &elf, NULL) != BKS_OK)
        return;
    list_fdes(tables, &elf, list);
    sort_bounds(list);
    list_symbols(&elf, list);
    sort_bounds(list);
    bks_span code;
    BKS_FOR_EACH (const bounds, range, *list)
        if (find_elf_code(&elf, *range, &code))
            add_function(d, range->start, code, &bytes_left);
}

/* An entry that chains to the one before it goes on with the same function. */
static void add_pe_functions(const bks_pe_tables *image, bks_span file, bks_derivation *d,
                             bks_writer *list) {
    const bks_win64_tables source = bks_win64_tables_of(&image->module, &image->memory);
    uint64_t bytes_left = file.size;
    bks_win64_entry entry;
    bks_win64_info info;
    bks_fault ignored;
    for (size_t i = 0; bks_win64_entry_at(&source, i, &entry, &ignored) == BKS_OK; i++) {
        bounds *last =
            list->size ? BKS_ITEMS(*list, bounds) + BKS_ITEM_COUNT(*list, bounds) - 1 : NULL;
        if (last && last->end == entry.begin && entry.end > entry.begin &&
            bks_win64_read_info(&source, entry, &info, &ignored) == BKS_OK &&
            (info.flags & BKS_WIN64_CHAINED))
            last->end = entry.end;
        else
            add_bounds(list, entry.begin, entry.end);
    }
    sort_bounds(list);
    bks_span code;
    BKS_FOR_EACH (const bounds, range, *list)
        if (bks_pe_view(&image->pe, range->start, range->end - range->start, &code))
            add_function(d, source.base + range->start, code, &bytes_left);
}

static bool show(bks_tables *tables, const bks_derived_function *function, size_t stretch,
                 bks_row *row) {
    bks_tables_show_entry(tables, "derived", function->start,
                          function->start + function->code.size);
    return bks_derived_row(&tables->derived, function, stretch, row);
}

static bks_status next(bks_tables *tables, bks_row *row, bks_error *error) {
    (void)error;
    while (tables->function < bks_derived_count(&tables->derived)) {
        const bks_derived_function *function = bks_derived_at(&tables->derived, tables->function);
        if (tables->stretch == function->stretch_count) {
            tables->function++;
            tables->stretch = 0;
        } else if (show(tables, function, tables->stretch++, row)) {
            return BKS_OK;
        }
    }
    return BKS_END;
}

static bks_status find(bks_tables *tables, uint64_t address, bks_row *row, bks_error *error) {
    const bks_derivation *d = &tables->derived;
    (void)error;
    const bks_derived_function *function = bks_derived_holding(d, address);
    return function && show(tables, function, bks_derived_stretch_at(d, function, address), row)
               ? BKS_OK
               : BKS_ERROR_NOT_FOUND;
}

bks_status bks_tables_derive(bks_tables *tables, bks_span file, bks_error *error) {
    bks_derivation *d = &tables->derived;
    if (!tables->cpu->classify)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "frames cannot be derived from %s code",
                        tables->cpu->name);
    bks_derivation_init(d, tables->cpu, 0);
    bks_writer list = {0};
    if (bks_is_elf(file))
        add_elf_functions(tables, file, d, &list);
    else
        add_pe_functions(&tables->pe, file, d, &list);
    bool has_failed = list.failed;
    bks_writer_deinit(&list);
    if (has_failed || !bks_derivation_run(d))
        return bks_fail_no_memory(error);
    if (!bks_derived_count(d))
        return bks_fail(error, BKS_ERROR_NOT_FOUND,
                        "neither a table nor a symbol gives the bounds of any code in the file");
    tables->next = next;
    tables->find = find;
    return BKS_OK;
}
