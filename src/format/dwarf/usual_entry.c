/* Finds and reads the usual FDE. */
#include "format/dwarf/header.h"
#include "format/dwarf/usual.h"

enum { FROM_HERE = DW_EH_PE_pcrel | DW_EH_PE_sdata4, LINE_SIZE = 64 };

bool bks_usual_index_open(const bks_section *header, bks_usual_index *index) {
    bks_eh_header fields;
    if (!bks_span_copy(bks_section_span(header), 0, &fields, sizeof fields) ||
        fields.version != BKS_EH_HEADER_VERSION ||
        fields.target_encoding != BKS_EH_TARGET_ENCODING ||
        fields.count_encoding != BKS_EH_COUNT_ENCODING ||
        fields.table_encoding != BKS_EH_TABLE_ENCODING || !fields.count ||
        !bks_fits(sizeof fields, fields.count * sizeof(bks_eh_header_entry), header->size))
        return false;
    *index = (bks_usual_index){header->data, header->address, fields.count};
    return true;
}

uint64_t bks_usual_index_target(const bks_usual_index *index) {
    bks_eh_header fields;
    memcpy(&fields, index->header, sizeof fields);
    return index->address + offsetof(bks_eh_header, target) + (uint64_t)fields.target;
}

static inline bks_eh_header_entry pair_at(const bks_usual_index *index, size_t entry) {
    bks_eh_header_entry pair;
    memcpy(&pair, index->header + sizeof(bks_eh_header) + entry * sizeof pair, sizeof pair);
    return pair;
}

uint64_t bks_usual_index_limit(const bks_usual_index *index, size_t entry) {
    return entry + 1 < index->count ? index->address + (uint64_t)pair_at(index, entry + 1).start
                                    : UINT64_MAX;
}

uint64_t bks_usual_index_fde(const bks_usual_index *index, size_t entry) {
    return index->address + (uint64_t)pair_at(index, entry).fde;
}

/* The time goes in waiting for memory, so each round loads seven starts at once, with no branch. */
size_t bks_usual_index_search(const bks_usual_index *index, uint64_t pc, size_t guess) {
    enum { PARTS = 8, NEAR = PARTS * PARTS, PAIRS_IN_LINE = 8 };
    int64_t wanted = (int64_t)(pc - index->address);
    size_t low = 0;
    size_t count = index->count;
    size_t near = guess - NEAR / 2;
    if (near < count && count - near > NEAR) {
        BKS_NO_UNROLL
        for (size_t i = 0; i <= NEAR; i += PAIRS_IN_LINE)
            BKS_PREFETCH(index->header + sizeof(bks_eh_header) +
                         (near + i) * sizeof(bks_eh_header_entry));
        if (pair_at(index, near).start <= wanted && pair_at(index, near + NEAR).start > wanted) {
            low = near;
            count = NEAR;
        }
    }
    while (count > PARTS) {
        size_t part = count / PARTS;
        size_t passed = 0;
        BKS_UNROLL
        for (size_t i = 1; i < PARTS; i++)
            passed += pair_at(index, low + i * part).start <= wanted;
        low += passed * part;
        count = passed == PARTS - 1 ? count - passed * part : part;
    }
    size_t passed = 0;
    BKS_NO_UNROLL
    for (size_t i = 1; i < count; i++)
        passed += pair_at(index, low + i).start <= wanted;
    return low + passed;
}

typedef struct entry_start {
    uint32_t length, id;
} entry_start;

/* What follows the id. */
static inline bool open_entry(bks_span section, uint64_t offset, uint32_t longest, uint32_t *id,
                              bks_span *body) {
    entry_start start;
    if (!bks_span_copy(section, offset, &start, sizeof start) || start.length > longest ||
        start.length < sizeof start.id)
        return false;
    *id = start.id;
    return bks_span_slice(section, offset + sizeof start, start.length - sizeof start.id, body);
}

/* Version 1, for C ("zR") or C++ ("zPLR"), with numbers of one byte. */
static inline bool read_cie(bks_span body, bks_cie *cie, uint8_t *lsda_size) {
    static const char c[] = "\1zR";
    static const char cpp[] = "\1zPLR";
    struct {
        uint8_t code_alignment, data_alignment, return_column, data_size;
    } fields;
    enum { MORE = 0x80, NEGATIVE = 0x40, CPP_DATA_SIZE = 7 };
    if (body.size < sizeof cpp)
        return false;
    bool is_c = !memcmp(body.data, c, sizeof c);
    size_t at = is_c ? sizeof c : sizeof cpp;
    if ((!is_c && memcmp(body.data, cpp, sizeof cpp) != 0) ||
        !bks_span_copy(body, at, &fields, sizeof fields) ||
        ((fields.code_alignment | fields.data_alignment) & MORE) ||
        fields.data_size != (is_c ? 1 : CPP_DATA_SIZE))
        return false;
    const uint8_t *data = body.data + at + sizeof fields;
    at += sizeof fields + fields.data_size;
    if (at > body.size || body.data[at - 1] != FROM_HERE)
        return false;
    /* Programs that are not position-independent give these two as addresses. */
    if (!is_c && !((data[0] == (DW_EH_PE_indirect | FROM_HERE) || data[0] == DW_EH_PE_udata4) &&
                   (body.data[at - 2] == FROM_HERE || body.data[at - 2] == DW_EH_PE_udata4)))
        return false;
    *lsda_size = is_c ? 0 : sizeof(uint32_t);
    cie->code_alignment = fields.code_alignment;
    cie->data_alignment = fields.data_alignment - 2 * (fields.data_alignment & NEGATIVE);
    cie->return_column = fields.return_column;
    cie->is_signal_frame = cie->signs_with_b_key = false;
    cie->program = (bks_span){body.data + at, body.size - at};
    return true;
}

bool bks_usual_fde(const bks_section *frames, uint64_t address, bks_fde *fde) {
    const bks_span section = {frames->data, frames->size};
    uint64_t offset = address - frames->address;
    uint32_t back;
    uint32_t id;
    uint8_t lsda_size;
    bks_span body;
    bks_span cie;
    int32_t range[2];
    BKS_PREFETCH(bks_pointer(bks_address(section.data) + offset + LINE_SIZE));
    if (!open_entry(section, offset, BKS_CFI_MAX_ENTRY_SIZE, &back, &body) || !back ||
        !open_entry(section, offset + offsetof(entry_start, id) - back, BKS_CFI_MAX_CIE_SIZE, &id,
                    &cie) ||
        id || !read_cie(cie, &fde->cie, &lsda_size) || body.size <= sizeof range + lsda_size ||
        body.data[sizeof range] != lsda_size)
        return false;
    memcpy(range, body.data, sizeof range);
    size_t taken = sizeof range + 1 + lsda_size;
    fde->start = address + sizeof(entry_start) + (uint64_t)range[0];
    fde->program = (bks_span){body.data + taken, body.size - taken};
    /* A stored zero is left to the general decoder, since it may mean "none". */
    return range[0] && range[1] > 0 && bks_add(fde->start, (uint64_t)range[1], &fde->end);
}
