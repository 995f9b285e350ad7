/* The parts of a PDB that all its modules share. */
#include <stdlib.h>

#include "base/array.h"
#include "image/pdb/reader.h"

static bool section_at(const bks_pdb *pdb, uint16_t number, bks_coff_section *header) {
    return number && bks_span_copy(pdb->sections, (number - (size_t)1) * sizeof *header, header,
                                   sizeof *header);
}

bool bks_pdb_rva(const bks_pdb *pdb, uint16_t section, uint32_t offset, uint32_t *rva) {
    bks_coff_section header;
    if (!section_at(pdb, section, &header))
        return false;
    *rva = header.rva + offset;
    return true;
}

void bks_pdb_add_range(const bks_pdb *pdb, bks_writer *ranges, uint16_t section,
                       bks_pdb_range range) {
    if (range.size && bks_pdb_rva(pdb, section, range.rva, &range.rva))
        bks_write_bytes(ranges, &range, sizeof range);
}

/* A search finds the last of those that share an address, so that is the first in the file. */
static int by_rva(const void *a, const void *b) {
    const bks_pdb_range *left = a;
    const bks_pdb_range *right = b;
    int order = bks_compare(left->rva, right->rva);
    return order ? order : bks_compare(right->value, left->value);
}

bks_status bks_pdb_sort_ranges(bks_writer *ranges, bks_error *error) {
    bks_sort(ranges, sizeof(bks_pdb_range), by_rva);
    return ranges->failed ? bks_fail_no_memory(error) : BKS_OK;
}

const bks_pdb_range *bks_pdb_find_range(const bks_writer *ranges, uint32_t rva) {
    size_t count = bks_count_up_to(ranges->data, BKS_ITEM_COUNT(*ranges, bks_pdb_range),
                                   sizeof(bks_pdb_range), sizeof rva, rva);
    const bks_pdb_range *range = count ? (const bks_pdb_range *)ranges->data + count - 1 : NULL;
    return range && rva - range->rva < range->size ? range : NULL;
}

/* Microsoft rearranges some of its images after linking, and adds maps between the two layouts.
 * Gives 0 for code that the other layout lacks. */
static uint32_t translate(bks_span map, uint32_t rva) {
    struct {
        uint32_t from, to;
    } entry = {0};
    (void)bks_copy_last_up_to(map, rva, &entry, sizeof entry);
    return !map.size ? rva : entry.to ? entry.to + (rva - entry.from) : 0;
}

static uint32_t find_named_stream(bks_reader *info, const char *wanted) {
    bks_span strings = bks_strings_trim(bks_read_span(info, bks_read_u32(info)));
    uint32_t count = bks_read_u32(info);
    (void)bks_read_u32(info);                                /* the table's capacity */
    bks_reader_skip(info, bks_read_u32(info) * UINT64_C(4)); /* which slots are used */
    bks_reader_skip(info, bks_read_u32(info) * UINT64_C(4)); /* and which are deleted */
    for (uint32_t i = 0; i < count && !info->failed; i++) {
        const char *name = bks_strings_at(strings, bks_read_u32(info), "");
        uint32_t stream = bks_read_u32(info);
        if (!strcmp(name, wanted))
            return stream;
    }
    return UINT32_MAX;
}

static bks_status read_info(bks_pdb *pdb, bks_error *error) {
    bks_span bytes;
    BKS_TRY(bks_msf_read(&pdb->msf, BKS_PDB_STREAM_INFO, &bytes, error));
    bks_reader info = bks_reader_over(bytes);
    bks_read_bytes(&info, &pdb->info, sizeof pdb->info);
    uint32_t names = find_named_stream(&info, "/names");
    if (info.failed)
        return bks_fail(error, BKS_ERROR_MALFORMED, "the PDB's information stream is cut short");
    BKS_TRY(bks_msf_read(&pdb->msf, names, &bytes, error));
    bks_pdb_names_header header;
    if (bks_span_copy(bytes, 0, &header, sizeof header) && header.magic == BKS_PDB_NAMES_MAGIC)
        (void)bks_span_slice(bytes, sizeof header, header.size, &pdb->names);
    return BKS_OK;
}

static bks_status read_debug_stream(bks_pdb *pdb, bks_span list, size_t which, bks_span *bytes,
                                    bks_error *error) {
    uint16_t stream = BKS_PDB_NO_STREAM;
    (void)bks_span_copy(list, which * sizeof stream, &stream, sizeof stream);
    return bks_msf_read(&pdb->msf, stream, bytes, error);
}

static bks_status read_debug_streams(bks_pdb *pdb, bks_span list, bks_error *error) {
    BKS_TRY(read_debug_stream(pdb, list, BKS_PDB_DEBUG_MAP_TO_SOURCE, &pdb->map_to_source, error));
    BKS_TRY(
        read_debug_stream(pdb, list, BKS_PDB_DEBUG_MAP_FROM_SOURCE, &pdb->map_from_source, error));
    return read_debug_stream(
        pdb, list, pdb->map_to_source.size ? BKS_PDB_DEBUG_SOURCE_SECTIONS : BKS_PDB_DEBUG_SECTIONS,
        &pdb->sections, error);
}

static bks_status read_modules(bks_pdb *pdb, bks_span bytes, bks_error *error) {
    bks_reader reader = bks_reader_over(bytes);
    while (bks_reader_left(&reader)) {
        bks_pdb_module module = {0};
        bks_read_bytes(&reader, &module.header, sizeof module.header);
        (void)bks_read_string(&reader);
        (void)bks_read_string(&reader);
        bks_reader_align(&reader, 4);
        bks_write_bytes(&pdb->modules, &module, sizeof module);
    }
    if (reader.failed)
        return bks_fail(error, BKS_ERROR_MALFORMED, "the PDB's list of modules is cut short");
    return pdb->modules.failed ? bks_fail_no_memory(error) : BKS_OK;
}

static bks_status read_contributions(bks_pdb *pdb, bks_span bytes, bks_error *error) {
    bks_reader reader = bks_reader_over(bytes);
    size_t extra = bks_read_u32(&reader) == BKS_PDB_CONTRIBUTIONS_V2 ? sizeof(uint32_t) : 0;
    while (bks_reader_left(&reader) >= sizeof(bks_pdb_contribution) + extra) {
        bks_pdb_contribution part;
        bks_read_bytes(&reader, &part, sizeof part);
        bks_reader_skip(&reader, extra);
        bks_pdb_add_range(pdb, &pdb->contributions, part.section,
                          (bks_pdb_range){part.offset, part.size, part.module, 0});
    }
    return bks_pdb_sort_ranges(&pdb->contributions, error);
}

static bks_status read_dbi(bks_pdb *pdb, bks_error *error) {
    bks_span bytes;
    BKS_TRY(bks_msf_read(&pdb->msf, BKS_PDB_STREAM_DBI, &bytes, error));
    bks_reader reader = bks_reader_over(bytes);
    bks_pdb_dbi_header *dbi = &pdb->dbi;
    bks_read_bytes(&reader, dbi, sizeof *dbi);
    bks_span modules = bks_read_span(&reader, dbi->modules_size);
    bks_span contributions = bks_read_span(&reader, dbi->contributions_size);
    bks_reader_skip(&reader, (uint64_t)dbi->section_map_size + dbi->files_size +
                                 dbi->type_servers_size + dbi->edit_names_size);
    bks_span debug_streams = bks_read_span(&reader, dbi->debug_streams_size);
    if (reader.failed || dbi->signature != UINT32_MAX)
        return bks_fail(error, BKS_ERROR_MALFORMED, "the PDB's DBI stream is missing or broken");
    BKS_TRY(read_debug_streams(pdb, debug_streams, error));
    BKS_TRY(read_modules(pdb, modules, error));
    return read_contributions(pdb, contributions, error);
}

bks_status bks_pdb_open(bks_span file, bks_pdb **pdb, bks_error *error) {
    bks_pdb *made = calloc(1, sizeof *made);
    if (!made)
        return bks_fail_no_memory(error);
    bks_status status = bks_msf_init(&made->msf, file, error);
    if (status == BKS_OK)
        status = read_info(made, error);
    if (status == BKS_OK)
        status = read_dbi(made, error);
    if (status == BKS_OK)
        *pdb = made;
    else
        bks_pdb_close(made);
    return status;
}

void bks_pdb_close(bks_pdb *pdb) {
    if (!pdb)
        return;
    BKS_FOR_EACH (bks_pdb_module, module, pdb->modules)
        bks_pdb_module_deinit(module);
    bks_writer *all[] = {&pdb->modules, &pdb->contributions, &pdb->publics,
                         &pdb->frames,  &pdb->types.offsets, &pdb->ids.offsets};
    for (size_t i = 0; i < BKS_COUNT(all); i++)
        bks_writer_deinit(all[i]);
    bks_msf_deinit(&pdb->msf);
    free(pdb);
}

/* Tools that edit a PDB raise the age in its information stream, and leave the DBI's alone. */
bool bks_pdb_matches(const bks_pdb *pdb, const uint8_t guid[16], uint32_t age) {
    return !memcmp(pdb->info.guid, guid, sizeof pdb->info.guid) &&
           age == (pdb->dbi.age ? pdb->dbi.age : pdb->info.age);
}

static bks_status type_at(bks_pdb *pdb, uint32_t stream, uint32_t index, bks_cv_record *record,
                          bks_error *error) {
    bks_pdb_type_index *types = stream == BKS_PDB_STREAM_IDS ? &pdb->ids : &pdb->types;
    if (!types->is_indexed) {
        bks_span bytes;
        bks_pdb_types_header header = {0};
        BKS_TRY(bks_msf_read(&pdb->msf, stream, &bytes, error));
        if (bks_span_copy(bytes, 0, &header, sizeof header))
            (void)bks_span_slice(bytes, header.header_size, header.records_size, &types->records);
        bks_reader reader = bks_reader_over(types->records);
        for (size_t at = 0; bks_cv_next_record(&reader, record); at = reader.position)
            bks_write_u32(&types->offsets, (uint32_t)at);
        types->first = header.first_index;
        types->is_indexed = true;
    }
    uint32_t offset;
    if (!bks_span_copy(bks_writer_span(&types->offsets), (index - types->first) * sizeof offset,
                       &offset, sizeof offset) ||
        !bks_cv_record_at(types->records, offset, record))
        *record = (bks_cv_record){0};
    return types->offsets.failed ? bks_fail_no_memory(error) : BKS_OK;
}

bks_status bks_pdb_name_function(bks_pdb *pdb, uint32_t id, bks_pdb_frame *frame,
                                 bks_error *error) {
    bks_cv_record record;
    bks_cv_function_id function;
    BKS_TRY(type_at(pdb, BKS_PDB_STREAM_IDS, id, &record, error));
    if ((record.kind != LF_FUNC_ID && record.kind != LF_MFUNC_ID) ||
        !bks_span_copy(record.body, 0, &function, sizeof function))
        return BKS_OK;
    frame->name = bks_span_string(record.body, sizeof function);
    if (!function.scope)
        return BKS_OK;
    BKS_TRY(type_at(pdb, record.kind == LF_FUNC_ID ? BKS_PDB_STREAM_IDS : BKS_PDB_STREAM_TYPES,
                    function.scope, &record, error));
    bks_cv_tag tag;
    if (record.kind == LF_STRING_ID)
        frame->scope = bks_span_string(record.body, sizeof(uint32_t));
    else if (bks_cv_read_tag(&record, &tag))
        frame->scope = tag.name;
    return BKS_OK;
}

/* A public symbol has no size, so each is given the rest of its section. */
static bks_status index_publics(bks_pdb *pdb, bks_error *error) {
    BKS_TRY(bks_msf_read(&pdb->msf, pdb->dbi.records_stream, &pdb->records, error));
    bks_reader reader = bks_reader_over(pdb->records);
    bks_cv_record record;
    while (bks_cv_next_record(&reader, &record)) {
        bks_cv_public symbol;
        bks_coff_section section;
        if (record.kind != S_PUB32 || !bks_span_string(record.body, sizeof symbol) ||
            !bks_span_copy(record.body, 0, &symbol, sizeof symbol) ||
            !section_at(pdb, symbol.section, &section) || symbol.offset >= section.virtual_size)
            continue;
        size_t name = reader.position - record.body.size + sizeof symbol;
        bks_pdb_add_range(pdb, &pdb->publics, symbol.section,
                          (bks_pdb_range){symbol.offset, section.virtual_size - symbol.offset,
                                          (uint32_t)name, 0});
    }
    BKS_TRY(bks_pdb_sort_ranges(&pdb->publics, error));
    pdb->has_publics = true;
    return BKS_OK;
}

static bks_status find_public(bks_pdb *pdb, uint32_t rva, const bks_pdb_range *part,
                              bks_error *error) {
    if (!pdb->has_publics)
        BKS_TRY(index_publics(pdb, error));
    const bks_pdb_range *symbol = bks_pdb_find_range(&pdb->publics, rva);
    if (!symbol || (part && symbol->rva < part->rva))
        return BKS_OK;
    const bks_pdb_frame frame = {.name = bks_span_string(pdb->records, symbol->value),
                                 .start = symbol->rva,
                                 .is_public = true};
    bks_write_bytes(&pdb->frames, &frame, sizeof frame);
    return BKS_OK;
}

bks_status bks_pdb_find(bks_pdb *pdb, uint32_t rva, const bks_pdb_frame **frames, size_t *count,
                        bks_error *error) {
    pdb->frames.size = 0;
    pdb->frames.failed = false;
    rva = translate(pdb->map_to_source, rva);
    const bks_pdb_range *part = bks_pdb_find_range(&pdb->contributions, rva);
    if (part && part->value < pdb->modules.size / sizeof(bks_pdb_module))
        BKS_TRY(bks_pdb_module_find(pdb, (bks_pdb_module *)pdb->modules.data + part->value, rva,
                                    error));
    if (!pdb->frames.size)
        BKS_TRY(find_public(pdb, rva, part, error));
    if (pdb->frames.failed)
        return bks_fail_no_memory(error);

    bks_pdb_frame *all = (bks_pdb_frame *)pdb->frames.data;
    *frames = all;
    *count = pdb->frames.size / sizeof *all;
    for (size_t i = 0; i < *count; i++)
        all[i].start = translate(pdb->map_from_source, all[i].start);
    for (size_t i = 0; i < *count / 2; i++) {
        bks_pdb_frame outer = all[i];
        all[i] = all[*count - 1 - i];
        all[*count - 1 - i] = outer;
    }
    return *count ? BKS_OK : bks_fail(error, BKS_ERROR_NOT_FOUND, "no symbol holds the address");
}
