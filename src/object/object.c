/* Opening an object, and finding where its code and functions lie. */
#include "object/format.h"

enum { LARGEST_OBJECT = 1 << 30, NAMES_PER_FILE_BYTE = 4 };

bks_status bks_object_file_add_sections(bks_object_file *object, size_t count, bks_error *error) {
    object->sections = calloc(bks_max(count, 1), sizeof *object->sections);
    if (!object->sections)
        return bks_fail_no_memory(error);
    object->section_count = count;
    return BKS_OK;
}

bool bks_object_file_spend(bks_object_file *object, uint64_t size) {
    enum { LEAST = 1 << 26, PER_FILE_BYTE = 16 };
    if (object->described + size > LEAST + PER_FILE_BYTE * (uint64_t)object->file.size)
        return false;
    object->described += size;
    return true;
}

bks_status bks_object_file_open(bks_object_file *object, bks_span bytes, bks_error *error) {
    if (bks_is_elf(bytes))
        object->format = &bks_elf_object_format;
    else if (bks_is_coff(bytes))
        object->format = &bks_coff_object_format;
    else if (bytes.size < sizeof(bks_coff_header))
        return bks_fail(error, BKS_ERROR_TRUNCATED, "the object has only %zu bytes", bytes.size);
    else
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "the object is neither ELF nor x86-64 COFF");
    if (bytes.size > LARGEST_OBJECT)
        return bks_fail(error, BKS_ERROR_LIMIT, "the object is over 1 GiB");
    const char *copy = bks_scratch_text(&object->scratch, (const char *)bytes.data, bytes.size);
    if (!copy)
        return bks_fail_no_memory(error);
    object->file = (bks_span){(const uint8_t *)copy, bytes.size};
    BKS_TRY(object->format->parse(object, error));
    BKS_FOR_EACH (const bks_file_symbol, symbol, object->symbols)
        if (symbol->is_source_file && !object->name)
            object->name = symbol->name;
    return object->symbols.failed || object->scratch.failed ? bks_fail_no_memory(error) : BKS_OK;
}

void bks_object_file_deinit(bks_object_file *object) {
    bks_writer *lists[] = {&object->symbols,         &object->placed, &object->runs,
                           &object->functions,       &object->fdes,   &object->win64_entries,
                           &object->mapped_functions};
    for (size_t i = 0; i < BKS_COUNT(lists); i++)
        bks_writer_deinit(lists[i]);
    bks_source_map_deinit(&object->source);
    bks_scratch_deinit(&object->scratch);
    free(object->stack_map);
    free(object->sections);
}

bks_file_section *bks_object_file_find(const bks_object_file *object, const char *name) {
    for (size_t i = 0; i < object->section_count; i++)
        if (object->sections[i].bytes.size && !strcmp(object->sections[i].name, name))
            return &object->sections[i];
    return NULL;
}

/* Sections with more than padding between them may have another object's code there. */
static void add_code(bks_object_file *object, const bks_file_section *section) {
    enum { MOST_PADDING = 1 << 16 };
    size_t count = BKS_ITEM_COUNT(object->runs, bks_code_run);
    bks_code_run *last = count ? BKS_ITEMS(object->runs, bks_code_run) + count - 1 : NULL;
    const bks_code_run run = {section->address, section->address + section->size};
    if (last && run.start - last->end < bks_min(bks_max(section->alignment, 1), MOST_PADDING))
        last->end = run.end;
    else
        (void)BKS_APPEND(object->runs, run);
}

/* A linker may pack the entries of a table anew, so only sections of code have their whole size. */
static bks_status list_runs(bks_object_file *object, bks_error *error) {
    const bks_file_section *last = NULL;
    BKS_FOR_EACH (const bks_placed_section, item, object->placed) {
        const bks_file_section *section = item->section;
        if (section->size > UINT64_MAX - item->start)
            return bks_fail(error, BKS_ERROR_ARGUMENT,
                            "section %.100s at 0x%" PRIx64 " runs past the last address",
                            section->name, item->start);
        if (last && item->start - last->address < (last->is_code ? last->size : 1))
            return bks_fail(error, BKS_ERROR_OVERLAP,
                            "sections %.100s and %.100s overlap at 0x%" PRIx64, last->name,
                            section->name, item->start);
        if (section->is_code)
            add_code(object, section);
        last = section;
    }
    return BKS_OK;
}

static int by_start(const void *a, const void *b) {
    const bks_file_function *left = a;
    const bks_file_function *right = b;
    int order = bks_compare(left->start, right->start);
    if (!order)
        order = bks_compare(right->size, left->size);
    return order ? order : strcmp(left->name, right->name);
}

/* An alias, or a second entry point in assembly, lies within another function. But without sizes, a
 * function runs up to the next one. */
static void separate_functions(bks_object_file *object, bool has_sizes) {
    bks_sort(&object->functions, sizeof(bks_file_function), by_start);
    bks_file_function *all = BKS_ITEMS(object->functions, bks_file_function);
    size_t kept = 0;
    for (size_t i = 0; i < BKS_ITEM_COUNT(object->functions, bks_file_function); i++) {
        uint64_t distance = kept ? all[i].start - all[kept - 1].start : 0;
        if (distance && !has_sizes)
            all[kept - 1].size = bks_min(all[kept - 1].size, distance);
        if (!kept || distance >= all[kept - 1].size)
            all[kept++] = all[i];
    }
    object->functions.size = kept * sizeof *all;
}

static bks_status list_functions(bks_object_file *object, bks_error *error) {
    uint64_t budget = NAMES_PER_FILE_BYTE * (uint64_t)object->file.size;
    bool has_sizes = true;
    BKS_FOR_EACH (const bks_file_symbol, symbol, object->symbols) {
        const bks_file_section *home = symbol->section;
        if (!symbol->is_function || !home || !home->is_code || !bks_file_section_is_placed(home) ||
            symbol->offset >= home->size)
            continue;
        size_t length = strlen(symbol->name);
        if (length > budget)
            return bks_fail(error, BKS_ERROR_LIMIT,
                            "the names of the object's functions are over %d times its size",
                            NAMES_PER_FILE_BYTE);
        budget -= length;
        has_sizes = symbol->size != UINT64_MAX;
        const bks_file_function function = {home->address + symbol->offset,
                                            bks_min(symbol->size, home->size - symbol->offset),
                                            symbol->name};
        if (function.size)
            (void)BKS_APPEND(object->functions, function);
    }
    separate_functions(object, has_sizes);
    return BKS_OK;
}

bks_status bks_object_file_place(bks_object_file *object, bks_error *error) {
    for (size_t i = 0; i < object->section_count; i++) {
        /* A loader may keep debug sections too, but references to them are offsets. */
        if (!object->sections[i].is_loadable && !object->sections[i].is_code)
            object->sections[i].address = 0;
        const bks_placed_section item = {object->sections[i].address, &object->sections[i]};
        if (bks_file_section_is_placed(item.section) && item.section->size)
            (void)BKS_APPEND(object->placed, item);
    }
    if (object->placed.failed)
        return bks_fail_no_memory(error);
    bks_sort_by_start(&object->placed, sizeof(bks_placed_section));
    BKS_TRY(list_runs(object, error));
    BKS_TRY(list_functions(object, error));
    if (object->format->store_addresses)
        object->format->store_addresses(object);
    bool failed = object->runs.failed || object->functions.failed || object->scratch.failed;
    return failed ? bks_fail_no_memory(error) : BKS_OK;
}

bks_status bks_object_file_read_source(bks_object_file *object, bks_error *error) {
    static const char *const names[BKS_DEBUG_SECTION_COUNT] = {
        [BKS_DEBUG_INFO] = ".debug_info",         [BKS_DEBUG_ABBREV] = ".debug_abbrev",
        [BKS_DEBUG_LINE] = ".debug_line",         [BKS_DEBUG_STR] = ".debug_str",
        [BKS_DEBUG_LINE_STR] = ".debug_line_str", [BKS_DEBUG_STR_OFFSETS] = ".debug_str_offsets",
        [BKS_DEBUG_ADDR] = ".debug_addr",         [BKS_DEBUG_RANGES] = ".debug_ranges",
        [BKS_DEBUG_RNGLISTS] = ".debug_rnglists"};
    if (!bks_object_file_find(object, ".debug_line") ||
        (object->format == &bks_coff_object_format && !bks_coff_has_only_dwarf(&object->coff)))
        return BKS_OK;
    bks_span sections[BKS_DEBUG_SECTION_COUNT] = {0};
    for (size_t i = 0; i < BKS_COUNT(names); i++) {
        const bks_file_section *section = bks_object_file_find(object, names[i]);
        if (section)
            sections[i] = bks_object_file_copy(object, section, 0);
    }
    if (object->scratch.failed || bks_source_map_read(sections, &object->source) != BKS_OK)
        return bks_fail_no_memory(error);
    return BKS_OK;
}

bks_status bks_object_file_read_tables(bks_object_file *object, bks_error *error) {
    BKS_TRY(object->format->read_unwind_tables(object, error));
    return bks_object_file_read_stack_map(object, error);
}
