/* Finds the FDE for a PC, through .eh_frame_hdr or without it.
 *
 * The header gives the last FDE that starts at or before the PC. If that does not cover the PC,
 * another still may:
 *
 *     listed before it    |---------- outer ----------|    it encloses, or has the same start
 *                               |- inner -|   ^ PC
 *     not listed          lld keeps only the section's first FDE for each start, even if that is
 *                         empty, as it is for a function that compiles to nothing
 */
#include "base/bisect.h"
#include "format/dwarf/header.h"
#include "format/dwarf/usual.h"

typedef struct header_fields {
    uint64_t target;
    uint64_t count;
    uint64_t table_offset;
    size_t field_size; /* 0 if there is no table that can be bisected */
    uint8_t encoding;
} header_fields;

static bks_status parse_header(const bks_section *header, const bks_memory *memory,
                               header_fields *out, bks_fault *fault) {
    uint8_t bytes[32];
    size_t size = bks_min(sizeof bytes, header->size);
    bks_status status = bks_section_read(header, memory, 0, bytes, size);
    if (status != BKS_OK)
        return bks_fault_set(fault, status, ".eh_frame_hdr cannot be read", 0);
    bks_reader reader = bks_reader_over((bks_span){bytes, size});
    if (bks_read_u8(&reader) != BKS_EH_HEADER_VERSION)
        return bks_fault_set(fault, BKS_ERROR_UNSUPPORTED, "unknown .eh_frame_hdr version", 0);
    uint8_t target_encoding = bks_read_u8(&reader);
    uint8_t count_encoding = bks_read_u8(&reader);
    out->encoding = bks_read_u8(&reader);
    bool has_table = count_encoding != DW_EH_PE_omit && out->encoding != DW_EH_PE_omit;
    const bks_pointer_bases bases = {.here = header->address, .data = header->address};
    out->target = bks_read_encoded(&reader, target_encoding, &bases);
    out->count = has_table ? bks_read_encoded(&reader, count_encoding, &bases) : 0;
    out->field_size = has_table ? bks_encoded_size(out->encoding) : 0;
    out->table_offset = reader.position;
    uint64_t table_size;
    if (reader.failed || !bks_multiply(2 * out->field_size, out->count, &table_size) ||
        !bks_fits(out->table_offset, table_size, header->size))
        return bks_fault_set(fault, BKS_ERROR_MALFORMED,
                             ".eh_frame_hdr is cut short or has an unknown encoding", 0);
    return BKS_OK;
}

bks_status bks_cfi_header_target(const bks_section *header, const bks_memory *memory,
                                 uint64_t *address, bks_fault *fault) {
    bks_usual_index usual;
    if (bks_usual_index_open(header, &usual)) {
        *address = bks_usual_index_target(&usual);
        return BKS_OK;
    }
    header_fields fields;
    BKS_TRY(parse_header(header, memory, &fields, fault));
    *address = fields.target;
    return BKS_OK;
}

/* The table alternates a function's start and its FDE's address. */
static inline bks_status read_field(const bks_cfi *cfi, const bks_section *header,
                                    const header_fields *fields, uint64_t index, uint64_t *value) {
    uint64_t offset = fields->table_offset + index * fields->field_size;
    if (fields->encoding == BKS_EH_TABLE_ENCODING) {
        int32_t distance = 0;
        BKS_TRY(bks_section_read(header, cfi->memory, offset, &distance, sizeof distance));
        *value = header->address + (uint64_t)distance;
        return BKS_OK;
    }
    uint8_t bytes[8];
    BKS_TRY(bks_section_read(header, cfi->memory, offset, bytes, fields->field_size));
    bks_reader reader = bks_reader_over((bks_span){bytes, fields->field_size});
    const bks_pointer_bases bases = {.here = header->address + offset, .data = header->address};
    *value = bks_read_encoded(&reader, fields->encoding, &bases);
    return reader.failed ? BKS_ERROR_MALFORMED : BKS_OK;
}

typedef struct table {
    const bks_cfi *cfi;
    const bks_section *header;
    const header_fields *fields;
    bks_status *status; /* of the first read that failed */
} table;

static inline uint64_t start_at(const void *items, size_t index) {
    const table *t = items;
    uint64_t start = 0;
    if (*t->status == BKS_OK)
        *t->status = read_field(t->cfi, t->header, t->fields, 2 * index, &start);
    return start;
}

static bool covers(const bks_fde *fde, uint64_t pc) { return fde->start <= pc && pc < fde->end; }

/* Reads at most `length` bytes of the section, from `offset` on. */
static bks_status scan(const bks_cfi *cfi, uint64_t offset, uint64_t length, uint64_t pc,
                       bks_fde *fde, bks_fault *fault) {
    bks_cfi part = *cfi;
    part.section.size = offset + bks_min(length, cfi->section.size - offset);
    bks_status status;
    while ((status = bks_cfi_next_fde(&part, &offset, fde, fault)) == BKS_OK)
        if (covers(fde, pc))
            return BKS_OK;
    return status == BKS_END ? BKS_ERROR_NOT_FOUND : status;
}

/* Whether the FDE at `address` is plainly of no help in finding `pc`. */
static bool ends_before(const bks_cfi *cfi, uint64_t address, uint64_t pc, bks_fde *fde) {
    fde->offset = address - cfi->section.address;
    return cfi->section.data && bks_usual_fde(&cfi->section, address, fde) && fde->end <= pc;
}

/* The FDE at `index` is in *fde, and does not cover `pc`. A neighbour that is broken is passed
 * over: most searches that get here are for code that has no table. */
BKS_NOINLINE static bks_status search_near(const bks_cfi *cfi, const bks_section *header,
                                           size_t index, uint64_t pc, bks_fde *fde) {
    header_fields fields;
    bks_fault ignored;
    if (fde->start > pc || parse_header(header, cfi->memory, &fields, &ignored) != BKS_OK)
        return BKS_ERROR_NOT_FOUND;
    uint64_t nearest = fde->offset;
    bool is_empty = fde->start == fde->end;
    uint64_t before = 0; /* bytes from the furthest listed neighbour in the section */
    for (size_t back = 1; back <= bks_min(index, BKS_CFI_NEARBY_ENTRIES); back++) {
        uint64_t address;
        if (read_field(cfi, header, &fields, 2 * (index - back) + 1, &address) != BKS_OK ||
            (!ends_before(cfi, address, pc, fde) &&
             bks_cfi_fde_at(cfi, address - cfi->section.address, fde, &ignored) != BKS_OK))
            continue;
        if (nearest - fde->offset <= BKS_CFI_NEARBY_BYTES)
            before = bks_max(before, nearest - fde->offset);
        if (covers(fde, pc) ||
            (fde->start == fde->end &&
             scan(cfi, fde->offset, BKS_CFI_NEARBY_BYTES, pc, fde, &ignored) == BKS_OK))
            return BKS_OK;
    }
    if (scan(cfi, nearest - before, before + BKS_CFI_NEARBY_BYTES, pc, fde, &ignored) == BKS_OK)
        return BKS_OK;
    return is_empty ? BKS_END : BKS_ERROR_NOT_FOUND;
}

static bks_status take_indexed(const bks_cfi *cfi, const bks_section *header, size_t index,
                               uint64_t address, uint64_t pc, bks_fde *fde, bks_fault *fault) {
    BKS_TRY(bks_cfi_fde_at(cfi, address - cfi->section.address, fde, fault));
    return BKS_LIKELY(covers(fde, pc)) ? BKS_OK : search_near(cfi, header, index, pc, fde);
}

/* Gives BKS_END in place of scanning the section for an FDE that `header` may have left out. That
 * never happens with a header from bks_cfi_build_header(). */
static bks_status search_header(const bks_cfi *cfi, const bks_section *header, uint64_t pc,
                                bks_fde *fde, bks_fault *fault) {
    bks_usual_index usual;
    if (header && bks_usual_index_open(header, &usual)) {
        size_t index = bks_usual_index_search(&usual, pc, 0);
        return take_indexed(cfi, header, index, bks_usual_index_fde(&usual, index), pc, fde, fault);
    }
    header_fields fields = {0};
    if (header && header->size)
        BKS_TRY(parse_header(header, cfi->memory, &fields, fault));
    if (!fields.field_size)
        return scan(cfi, 0, UINT64_MAX, pc, fde, fault);
    bks_status status = BKS_OK;
    size_t count = bks_bisect(&(table){cfi, header, &fields, &status}, fields.count, pc, start_at);
    uint64_t address = 0;
    if (status == BKS_OK)
        status =
            count ? read_field(cfi, header, &fields, 2 * count - 1, &address) : BKS_ERROR_NOT_FOUND;
    if (status != BKS_OK)
        return bks_fault_set(fault, status, "the table in .eh_frame_hdr cannot be read", 0);
    return take_indexed(cfi, header, count - 1, address, pc, fde, fault);
}

bks_status bks_cfi_find_fde(const bks_cfi *cfi, const bks_section *header, uint64_t pc,
                            bks_fde *fde, bks_fault *fault) {
    bks_status status = search_header(cfi, header, pc, fde, fault);
    if (status != BKS_END)
        return status;
    /* A section that is known only through its header may lack an end, so no fault counts. */
    bks_fault ignored;
    return scan(cfi, 0, BKS_CFI_MAX_RESCAN, pc, fde, &ignored) == BKS_OK ? BKS_OK
                                                                         : BKS_ERROR_NOT_FOUND;
}
