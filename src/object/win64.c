/* A COFF object's function table. Each COMDAT function has a .pdata and an .xdata section of its
 * own, and all of them may lie anywhere.
 *
 * Plain unwind info holds no addresses, so a run of code gets a copy that counts as lying right
 * after it. Info with a handler or a chained entry holds RVAs that only the loader and the handler
 * understand, and is used where it was loaded. */
#include "format/win64/layout.h"
#include "object/format.h"

enum { INFO_ALIGNMENT = 4 };

typedef struct placed_entry {
    uint64_t start, end;
    uint64_t info_address; /* or 0 */
    bks_span plain_info;   /* empty unless it is plain */
} placed_entry;

/* LLVM writes ".pdata$name" for mingw, and gcc ".pdata.startup" and ".pdata.unlikely" too. */
static bool is_function_table(const bks_file_section *section) {
    static const char name[] = ".pdata";
    const size_t length = sizeof name - 1;
    return !strncmp(section->name, name, length) &&
           (!section->name[length] || section->name[length] == '$' || section->name[length] == '.');
}

/* Returns false if the info is not in the object. */
static bool find_info(const bks_file_reference *reference, placed_entry *entry) {
    const bks_file_section *home = reference->symbol->section;
    uint64_t offset = reference->symbol->offset + reference->addend;
    bks_win64_header header;
    if (!home || !bks_span_copy(home->bytes, offset, &header, sizeof header))
        return false;
    entry->info_address = reference->target;
    size_t size = sizeof header + (size_t)header.slot_count * BKS_WIN64_SLOT_SIZE;
    return header.version_and_flags >> BKS_WIN64_FLAGS_SHIFT ||
           bks_span_slice(home->bytes, offset, size, &entry->plain_info);
}

static bks_status list_entries(bks_object_file *object, const bks_file_section *section,
                               const bks_writer *references, bks_error *error) {
    enum { BEGIN, END, INFO, FIELD_COUNT };
    for (size_t at = 0; at < section->bytes.size; at += sizeof(bks_win64_entry)) {
        const bks_file_reference *fields[FIELD_COUNT];
        for (size_t i = 0; i < FIELD_COUNT; i++) {
            size_t field = at + i * sizeof(uint32_t);
            fields[i] = bks_reference_within(references, field, field + 1);
        }
        placed_entry entry = {0};
        if (!fields[BEGIN] || !fields[END] || !fields[INFO] || !find_info(fields[INFO], &entry))
            return bks_fail_at(error, BKS_ERROR_MALFORMED, at,
                               "section %.100s has an entry without its code or unwind info",
                               section->name);
        entry.start = fields[BEGIN]->target;
        entry.end = fields[END]->target;
        if (entry.start && !BKS_APPEND(object->win64_entries, entry))
            return bks_fail_no_memory(error);
    }
    return BKS_OK;
}

bks_status bks_object_read_win64(bks_object_file *object, bks_error *error) {
    uint64_t lowest = UINT64_MAX;
    for (size_t i = 0; i < object->section_count; i++) {
        const bks_file_section *section = &object->sections[i];
        if (bks_file_section_is_placed(section))
            lowest = bks_min(lowest, section->address);
        if (!is_function_table(section))
            continue;
        bks_writer references = {0};
        bks_status status = bks_object_file_table_references(object, section, &references, error);
        if (status == BKS_OK)
            status = list_entries(object, section, &references, error);
        bks_writer_deinit(&references);
        BKS_TRY(status);
    }
    if (!object->image_base)
        object->image_base = lowest;
    bks_sort_by_start(&object->win64_entries, sizeof(placed_entry));
    return BKS_OK;
}

static bks_status add_entry(const placed_entry *entry, uint64_t info, uint64_t base,
                            bks_writer *pdata, bks_error *error) {
    if (!info)
        return bks_fail(error, BKS_ERROR_ARGUMENT,
                        "the function at 0x%" PRIx64 " has an exception handler, so its .xdata "
                        "section needs an address",
                        entry->start);
    if (entry->start - base > UINT32_MAX || entry->end - base > UINT32_MAX ||
        info - base > UINT32_MAX)
        return bks_fail(error, BKS_ERROR_LIMIT,
                        "the function at 0x%" PRIx64 " and its unwind info do not lie within 4 GiB "
                        "above the image base 0x%" PRIx64,
                        entry->start, base);
    const bks_win64_entry fields = {(uint32_t)(entry->start - base), (uint32_t)(entry->end - base),
                                    (uint32_t)(info - base)};
    (void)BKS_APPEND(*pdata, fields);
    return BKS_OK;
}

bks_status bks_object_describe_win64(const bks_object_file *object, bks_code_run run,
                                     bks_object_part *part, bks_error *error) {
    const placed_entry *all = BKS_ITEMS(object->win64_entries, placed_entry);
    size_t first = bks_count_below(&object->win64_entries, sizeof *all, run.start);
    size_t end = bks_count_below(&object->win64_entries, sizeof *all, run.end);
    bool is_plain = true;
    for (size_t i = first; i < end; i++)
        is_plain &= all[i].plain_info.size != 0;
    uint64_t base = is_plain ? run.start : object->image_base;
    uint64_t copies = bks_align_up(run.end, INFO_ALIGNMENT);
    for (size_t i = first; i < end; i++) {
        uint64_t info = is_plain ? copies + part->xdata.size : all[i].info_address;
        BKS_TRY(add_entry(&all[i], info, base, &part->pdata, error));
        if (is_plain) {
            bks_write_bytes(&part->xdata, all[i].plain_info.data, all[i].plain_info.size);
            bks_writer_align(&part->xdata, INFO_ALIGNMENT);
        }
    }
    part->description.pdata = (bks_bytes){part->pdata.data, part->pdata.size, base};
    part->description.xdata = (bks_bytes){part->xdata.data, part->xdata.size, copies};
    return BKS_OK;
}
