/* Finds the FDE for a PC, through .eh_frame_hdr or without it. */
#include "base/bisect.h"
#include "format/dwarf/cfi.h"
#include "format/dwarf/constants.h"

typedef struct header_fields {
    uint64_t target;
    uint64_t count;
    uint64_t table_offset;
    size_t field_size; /* 0 if there is no table that can be bisected */
    uint8_t encoding;
} header_fields;

/* What linkers write: 32-bit distances from the header, in pairs after three words. */
enum { USUAL_ENCODING = DW_EH_PE_datarel | DW_EH_PE_sdata4 };
typedef struct usual_header {
    uint8_t version, target_encoding, count_encoding, encoding;
    int32_t target;
    uint32_t count;
} usual_header;
typedef struct usual_pair {
    int32_t start, fde;
} usual_pair;

/* Whether the header is of that kind, whole, and in local memory. */
static bool is_usual(const bks_section *header, usual_header *out) {
    return bks_span_copy(bks_section_span(header), 0, out, sizeof *out) && out->version == 1 &&
           out->target_encoding == (DW_EH_PE_pcrel | DW_EH_PE_sdata4) &&
           out->count_encoding == DW_EH_PE_udata4 && out->encoding == USUAL_ENCODING &&
           out->count && bks_fits(sizeof *out, out->count * sizeof(usual_pair), header->size);
}

static inline usual_pair pair_at(const bks_section *header, size_t index) {
    usual_pair pair;
    memcpy(&pair, (const uint8_t *)header->data + sizeof(usual_header) + index * sizeof pair,
           sizeof pair);
    return pair;
}

/* The address of the last FDE that starts at or before `pc`, or else of the first. A first walk
 * spends its time here waiting for memory, so each round loads seven starts at once, without a
 * branch, and the last one begins to fetch the FDEs, which mostly lie in the same order. */
static uint64_t search_usual(const bks_cfi *cfi, const bks_section *header, size_t count,
                             uint64_t pc) {
    enum { PARTS = 8, FEW = 8 };
    int64_t wanted = (int64_t)(pc - header->address);
    size_t low = 0;
    while (count > FEW) {
        size_t part = count / PARTS;
        size_t passed = 0;
        BKS_UNROLL
        for (size_t i = 1; i < PARTS; i++)
            passed += pair_at(header, low + i * part).start <= wanted;
        low += passed * part;
        count -= (PARTS - 1) * part;
    }
    size_t passed = 0;
    for (size_t i = 1; i < count; i++) {
        usual_pair pair = pair_at(header, low + i);
        passed += pair.start <= wanted;
        uint64_t offset = header->address + (uint64_t)pair.fde - cfi->section.address;
        BKS_PREFETCH(bks_pointer(bks_address(cfi->section.data) + offset));
    }
    return header->address + (uint64_t)pair_at(header, low + passed).fde;
}

static bks_status parse_header(const bks_section *header, const bks_memory *memory,
                               header_fields *out, bks_fault *fault) {
    uint8_t bytes[32];
    size_t size = bks_min(sizeof bytes, header->size);
    bks_status status = bks_section_read(header, memory, 0, bytes, size);
    if (status != BKS_OK)
        return bks_fault_set(fault, status, ".eh_frame_hdr cannot be read", 0);
    bks_reader reader = bks_reader_over((bks_span){bytes, size});
    if (bks_read_u8(&reader) != 1)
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
    usual_header usual;
    if (is_usual(header, &usual)) {
        *address = header->address + offsetof(usual_header, target) + (uint64_t)usual.target;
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
    if (fields->encoding == USUAL_ENCODING) {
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

static bks_status bisect(const bks_cfi *cfi, const bks_section *header, const header_fields *fields,
                         uint64_t pc, uint64_t *fde_address) {
    bks_status status = BKS_OK;
    size_t count = bks_bisect(&(table){cfi, header, fields, &status}, fields->count, pc, start_at);
    BKS_TRY(status);
    return count ? read_field(cfi, header, fields, 2 * count - 1, fde_address)
                 : BKS_ERROR_NOT_FOUND;
}

static bks_status scan(const bks_cfi *cfi, uint64_t pc, bks_fde *fde, bks_fault *fault) {
    uint64_t offset = 0;
    bks_status status;
    while ((status = bks_cfi_next_fde(cfi, &offset, fde, fault)) == BKS_OK)
        if (fde->start <= pc && pc < fde->end)
            return BKS_OK;
    return status == BKS_END ? BKS_ERROR_NOT_FOUND : status;
}

static bks_status take_indexed(const bks_cfi *cfi, uint64_t address, uint64_t pc, bks_fde *fde,
                               bks_fault *fault) {
    BKS_TRY(bks_cfi_fde_at(cfi, address - cfi->section.address, fde, fault));
    return fde->start <= pc && pc < fde->end ? BKS_OK : BKS_ERROR_NOT_FOUND;
}

bks_status bks_cfi_find_fde(const bks_cfi *cfi, const bks_section *header, uint64_t pc,
                            bks_fde *fde, bks_fault *fault) {
    usual_header usual;
    if (header && is_usual(header, &usual))
        return take_indexed(cfi, search_usual(cfi, header, usual.count, pc), pc, fde, fault);
    header_fields fields = {0};
    if (header && header->size)
        BKS_TRY(parse_header(header, cfi->memory, &fields, fault));
    if (!fields.field_size)
        return scan(cfi, pc, fde, fault);
    uint64_t address = 0;
    bks_status status = bisect(cfi, header, &fields, pc, &address);
    if (status != BKS_OK)
        return bks_fault_set(fault, status, "the table in .eh_frame_hdr cannot be read", 0);
    return take_indexed(cfi, address, pc, fde, fault);
}
