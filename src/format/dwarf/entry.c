/* Parses CIEs and FDEs. */
#include "format/dwarf/cfi.h"
#include "format/dwarf/constants.h"

typedef struct entry {
    bks_reader reader;    /* over the body, just past the CIE id or pointer */
    uint64_t body_offset; /* of the reader's first byte */
    uint64_t next;
    uint64_t cie_offset; /* in an FDE */
    bool is_cie;
} entry;

static bks_status fail_read(bks_fault *fault, bks_status status, uint64_t offset) {
    const char *what = status == BKS_ERROR_TRUNCATED ? "a CFI entry runs past its section"
                                                     : "the CFI section cannot be read";
    return bks_fault_set(fault, status, what, offset);
}

/* Gives BKS_END at a terminator. */
static bks_status open_entry(const bks_cfi *cfi, uint64_t offset, bool as_cie, entry *out,
                             bks_fault *fault) {
    uint32_t short_length = 0;
    bks_status status = bks_section_read(&cfi->section, cfi->memory, offset, &short_length, 4);
    uint64_t length = short_length;
    bool is_64_bit = short_length == UINT32_MAX;
    if (is_64_bit)
        status = bks_section_read(&cfi->section, cfi->memory, offset + 4, &length, 8);
    if (status != BKS_OK)
        return fail_read(fault, status, offset);
    if (length == 0)
        return BKS_END;

    out->body_offset = offset + (is_64_bit ? 12 : 4);
    if (!bks_fits(out->body_offset, length, cfi->section.size))
        return fail_read(fault, BKS_ERROR_TRUNCATED, offset);
    if (length > BKS_CFI_MAX_ENTRY_SIZE)
        return bks_fault_set(fault, BKS_ERROR_LIMIT, "a CFI entry is over 16 MiB long", offset);
    if (as_cie && length > BKS_CFI_MAX_CIE_SIZE)
        return bks_fault_set(fault, BKS_ERROR_LIMIT, "a CIE is over 4 KiB long", offset);
    bks_span body;
    status = bks_section_view(&cfi->section, cfi->memory, out->body_offset, length, &body);
    if (status != BKS_OK)
        return fail_read(fault, status, offset);
    out->next = out->body_offset + length;
    out->reader = bks_reader_over(body);

    /* In .eh_frame the id has 4 bytes even after a 64-bit length, and counts back from itself. */
    bool wide_id = is_64_bit && cfi->is_debug_frame;
    uint64_t id = wide_id ? bks_read_u64(&out->reader) : bks_read_u32(&out->reader);
    out->is_cie = id == (!cfi->is_debug_frame ? 0 : wide_id ? UINT64_MAX : UINT32_MAX);
    out->cie_offset = cfi->is_debug_frame ? id : out->body_offset - id;
    return out->reader.failed ? fail_read(fault, BKS_ERROR_TRUNCATED, offset) : BKS_OK;
}

/* Splits off the length-prefixed augmentation data, keeping positions relative to the body. */
static bks_reader take_augmentation(bks_reader *body) {
    uint64_t size = bks_read_uleb(body);
    bks_reader data = *body;
    bks_reader_skip(body, size);
    data.span.size = body->position;
    return data;
}

static void read_augmentation(const bks_cfi *cfi, entry *from, const char *letters, bks_cie *cie) {
    bks_reader data = take_augmentation(&from->reader);
    const bks_pointer_bases bases = {cfi->section.address + from->body_offset, cfi->text_base,
                                     cfi->data_base, 0};
    for (; *letters; letters++) {
        if (*letters == 'R') {
            cie->fde_encoding = bks_read_u8(&data);
        } else if (*letters == 'L') {
            cie->lsda_encoding = bks_read_u8(&data);
        } else if (*letters == 'P') {
            cie->personality_encoding = bks_read_u8(&data);
            if (cie->personality_encoding != DW_EH_PE_omit)
                cie->personality = bks_read_encoded(&data, cie->personality_encoding, &bases);
        } else if (*letters == 'S') {
            cie->is_signal_frame = true;
        } else if (*letters == 'B') {
            cie->signs_with_b_key = true;
        } else if (*letters != 'G') {
            /* AArch64's tagged stack has no data. Another letter's size is unknown. */
            break;
        }
    }
    from->reader.failed |= data.failed;
}

static bks_status read_fields(const bks_cfi *cfi, entry *from, bks_cie *cie, bks_fault *fault) {
    bks_reader *reader = &from->reader;
    uint64_t offset = cie->offset;
    uint8_t version = bks_read_u8(reader);
    if (version != 1 && version != 3 && version != 4)
        return bks_fault_set(fault, BKS_ERROR_UNSUPPORTED, "unknown CIE version", offset);
    const char *augmentation = bks_read_string(reader);
    if (version == 4 && bks_read_u16(reader) != 8) /* address size 8, segment size 0 */
        return bks_fault_set(fault, BKS_ERROR_UNSUPPORTED, "a CIE's addresses are not 64-bit",
                             offset);
    cie->code_alignment = bks_read_uleb(reader);
    cie->data_alignment = bks_read_sleb(reader);
    cie->return_column = version == 1 ? bks_read_u8(reader) : bks_read_uleb(reader);
    cie->has_augmentation_data = augmentation[0] == 'z';
    if (cie->has_augmentation_data)
        read_augmentation(cfi, from, augmentation + 1, cie);
    else if (augmentation[0] == 'S' && !augmentation[1]) /* as gas writes it in .debug_frame */
        cie->is_signal_frame = true;
    else if (augmentation[0])
        return bks_fault_set(fault, BKS_ERROR_UNSUPPORTED, "unknown CIE augmentation", offset);
    if (reader->failed)
        return bks_fault_set(fault, BKS_ERROR_MALFORMED,
                             "a CIE is cut short or has an unknown pointer encoding", offset);
    return BKS_OK;
}

bks_status bks_cfi_cie_at(const bks_cfi *cfi, uint64_t offset, bks_cie *cie, bks_fault *fault) {
    entry from;
    bks_status status =
        offset < cfi->section.size ? open_entry(cfi, offset, true, &from, fault) : BKS_END;
    if (status == BKS_END || (status == BKS_OK && !from.is_cie))
        return bks_fault_set(fault, BKS_ERROR_MALFORMED, "an FDE points to no CIE", offset);
    BKS_TRY(status);

    bks_reader *reader = &from.reader;
    *cie = (bks_cie){
        .offset = offset, .lsda_encoding = DW_EH_PE_omit, .personality_encoding = DW_EH_PE_omit};
    BKS_TRY(read_fields(cfi, &from, cie, fault));
    cie->program_offset = from.body_offset + reader->position;
    cie->program = bks_read_span(reader, bks_reader_left(reader));
    return BKS_OK;
}

static void read_lsda(const bks_cfi *cfi, entry *from, bks_fde *fde) {
    bks_reader data = take_augmentation(&from->reader);
    uint8_t encoding = fde->cie.lsda_encoding;
    if (encoding == DW_EH_PE_omit || !bks_reader_left(&data))
        return;
    const bks_pointer_bases bases = {cfi->section.address + from->body_offset, cfi->text_base,
                                     cfi->data_base, fde->start};
    /* A stored zero means "none", whatever it would be relative to. */
    bks_reader peek = data;
    if (bks_read_encoded(&peek, encoding & DW_EH_PE_FORMAT_MASK, &bases) != 0 ||
        encoding == DW_EH_PE_aligned)
        fde->lsda = bks_read_encoded(&data, encoding, &bases);
    from->reader.failed |= peek.failed || data.failed;
}

static bks_status parse_fde(const bks_cfi *cfi, uint64_t offset, entry *from, bks_fde *fde,
                            bks_fault *fault) {
    BKS_TRY(bks_cfi_cie_at(cfi, from->cie_offset, &fde->cie, fault));
    bks_reader *reader = &from->reader;
    const bks_pointer_bases none = {0};
    fde->offset = offset;
    fde->start = fde->lsda = 0;
    fde->start = bks_cfi_read_address(cfi, fde, reader, from->body_offset);
    uint64_t size = bks_read_encoded(reader, fde->cie.fde_encoding & DW_EH_PE_FORMAT_MASK, &none);
    /* Linkers leave the FDEs of discarded functions in .debug_frame, at address 0 or -1. */
    if (!bks_add(fde->start, size, &fde->end) ||
        (cfi->is_debug_frame && fde->start - cfi->bias + 1 <= 1))
        fde->end = fde->start;
    if (fde->cie.has_augmentation_data)
        read_lsda(cfi, from, fde);
    if (reader->failed)
        return bks_fault_set(fault, BKS_ERROR_MALFORMED,
                             "an FDE is cut short or has an unknown pointer encoding", offset);
    fde->program_offset = from->body_offset + reader->position;
    fde->program = bks_read_span(reader, bks_reader_left(reader));
    return BKS_OK;
}

bks_status bks_cfi_fde_at(const bks_cfi *cfi, uint64_t offset, bks_fde *fde, bks_fault *fault) {
    entry from;
    bks_status status = open_entry(cfi, offset, false, &from, fault);
    if (status == BKS_END || (status == BKS_OK && from.is_cie))
        return bks_fault_set(fault, BKS_ERROR_MALFORMED, "the index points to no FDE", offset);
    BKS_TRY(status);
    return parse_fde(cfi, offset, &from, fde, fault);
}

bks_status bks_cfi_next_fde(const bks_cfi *cfi, uint64_t *offset, bks_fde *fde, bks_fault *fault) {
    while (*offset < cfi->section.size) {
        entry from;
        uint64_t here = *offset;
        BKS_TRY(open_entry(cfi, here, false, &from, fault));
        *offset = from.next;
        if (!from.is_cie)
            return parse_fde(cfi, here, &from, fde, fault);
    }
    return BKS_END;
}
