/* An Itanium file's entries. Their rows are those that hold when every predicate is false. */
#include "format/ia64/ia64.h"
#include "format/ia64/records.h"
#include "image/elf/elf.h"
#include "tables/tables.h"

/* Each row replays its entry's records, and entries may share them. */
enum { MOST_REPLAYED = 1 << 28, PRINTING_COST = 16 };

#define TABLE_NAME ".IA_64.unwind"

static bks_status fail(bks_status status, const bks_fault *fault, bks_error *error) {
    return bks_fail(error, status, "broken " TABLE_NAME ": %s, at 0x%" PRIx64, fault->what,
                    fault->where);
}

static bks_status show_entry(bks_tables *tables, bks_ia64_entry *entry, bks_error *error) {
    bks_fault fault;
    bks_status status = bks_ia64_load_records(&tables->ia64.module, NULL, entry, &fault);
    if (status != BKS_OK)
        return fail(status, &fault, error);
    bks_writer *text = &tables->records;
    if (tables->ia64.printed != entry->records.data || !text->size || text->failed) {
        bks_writer_deinit(text);
        tables->ia64.printed = NULL;
        tables->ia64.replayed += entry->records.size * PRINTING_COST;
        status = bks_ia64_print_records(entry->records, text, &fault);
    }
    if (status != BKS_OK) {
        bks_writer_deinit(text);
        fault.where += entry->records_address;
        return fail(status, &fault, error);
    }
    if (text->failed)
        return bks_fail_no_memory(error);
    tables->ia64.printed = entry->records.data;
    bks_tables_show_entry(tables, TABLE_NAME, entry->start, entry->end);
    tables->shown.records = (const char *)text->data;
    return BKS_OK;
}

static bks_status decode(bks_tables *tables, const bks_ia64_entry *entry, uint64_t ip, bks_row *row,
                         bks_error *error) {
    const uint64_t predicates = 0;
    bks_ia64_remarks remarks;
    bks_fault fault;
    tables->ia64.replayed += entry->records.size;
    bks_status status = bks_ia64_row(entry, ip, &predicates, row, &remarks, &fault);
    return status == BKS_OK ? status : fail(status, &fault, error);
}

static bool has_same_rules(const bks_row *a, const bks_row *b) {
    bool is_same =
        a->ruled == b->ruled && a->flags == b->flags && !memcmp(&a->cfa, &b->cfa, sizeof a->cfa);
    for (uint64_t left = a->ruled; left && is_same; left &= left - 1)
        is_same = !memcmp(&a->rules[bks_lowest_bit(left)], &b->rules[bks_lowest_bit(left)],
                          sizeof(bks_rule));
    return is_same;
}

/* A region's end is no reason for a row to end. */
static bks_status decode_whole(bks_tables *tables, const bks_ia64_entry *entry, uint64_t ip,
                               bks_row *row, bks_error *error) {
    BKS_TRY(decode(tables, entry, ip, row, error));
    bks_row next;
    while (row->end < entry->end && tables->ia64.replayed <= MOST_REPLAYED &&
           decode(tables, entry, row->end, &next, NULL) == BKS_OK && has_same_rules(row, &next))
        row->end = next.end;
    return BKS_OK;
}

static bks_status next(bks_tables *tables, bks_row *row, bks_error *error) {
    bks_ia64_tables *own = &tables->ia64;
    size_t count = bks_ia64_entry_count(&own->module);
    bks_ia64_entry entry;
    bks_fault fault;
    do {
        bool is_new = tables->pc >= tables->end;
        if (is_new && own->next_index == count)
            return BKS_END;
        own->next_index += is_new;
        bks_status status =
            bks_ia64_entry_at(&own->module, NULL, own->next_index - 1, &entry, &fault);
        if (status != BKS_OK)
            return fail(status, &fault, error);
        if (is_new) {
            tables->pc = entry.start;
            tables->end = entry.end;
        }
    } while (entry.start == entry.end);
    if (own->replayed > MOST_REPLAYED) {
        own->next_index = count;
        return bks_fail(error, BKS_ERROR_LIMIT, "listing the rest would replay over 256 MiB");
    }
    BKS_TRY(show_entry(tables, &entry, error));
    return decode_whole(tables, &entry, tables->pc, row, error);
}

static bks_status find(bks_tables *tables, uint64_t address, bks_row *row, bks_error *error) {
    const bks_module *module = &tables->ia64.module;
    if (address < module->start || address >= module->end)
        return BKS_ERROR_NOT_FOUND;
    if (address % BKS_IA64_BUNDLE_SIZE >= BKS_IA64_BUNDLE_SLOTS)
        return bks_fail(error, BKS_ERROR_ARGUMENT,
                        "an Itanium address ends in the number of a slot: 0, 1 or 2");
    bks_ia64_entry entry;
    bks_fault fault;
    bks_status status = bks_ia64_find_entry(module, NULL, address, &entry, &fault);
    if (status == BKS_OK)
        BKS_TRY(show_entry(tables, &entry, error));
    else if (status == BKS_ERROR_NOT_FOUND)
        bks_tables_show_entry(tables, "leaf", entry.start, entry.end);
    else
        return fail(status, &fault, error);
    return decode_whole(tables, &entry, address, row, error);
}

static bool take_segment(const bks_elf *elf, const bks_elf_segment *segment, bks_section *section) {
    bks_span bytes;
    if (!bks_span_slice(elf->file, segment->offset, segment->file_size, &bytes))
        return false;
    *section = (bks_section){segment->address, bytes.size, bytes.data};
    return true;
}

bks_status bks_tables_init_ia64(bks_tables *tables, const bks_elf *elf, bks_error *error) {
    if (!(tables->cpu->formats & BKS_CPU_HAS_IA64))
        return BKS_END;
    tables->next = next;
    tables->find = find;
    bks_module *module = &tables->ia64.module;
    bks_elf_segment table;
    if (!bks_elf_find_segment(elf, tables->cpu->table_segment, &table) || !table.file_size)
        return bks_fail(error, BKS_ERROR_NOT_FOUND, "the file holds no " TABLE_NAME);
    bks_elf_segment segment;
    for (size_t i = 0; bks_elf_segment_at(elf, i, &segment); i++) {
        if (segment.type != BKS_PT_LOAD || table.address - segment.address >= segment.file_size)
            continue;
        module->start = segment.address;
        module->end = segment.address + segment.file_size;
        if (take_segment(elf, &table, &module->sections[BKS_SECTION_IA64_UNWIND]) &&
            take_segment(elf, &segment, &module->sections[BKS_SECTION_IA64_SEGMENT]))
            return BKS_OK;
    }
    return bks_fail(error, BKS_ERROR_TRUNCATED, "the file lacks the segment of its " TABLE_NAME);
}
