/* Decodes CFA instructions. */
#include "format/dwarf/machine.h"

static int64_t factored(const bks_cfi_machine *m, uint64_t operand) {
    return (int64_t)(operand * (uint64_t)m->fde->cie.data_alignment);
}

static inline void advance(const bks_cfi_machine *m, bks_cfi_instruction *in, uint64_t delta) {
    in->opcode = DW_CFA_advance_loc;
    in->address = m->location + delta * m->fde->cie.code_alignment;
}

static void take_expression(bks_reader *reader, bks_cfi_instruction *in) {
    in->size = bks_read_uleb(reader);
    in->value = (int64_t)reader->position;
    bks_reader_skip(reader, in->size);
}

/* Returns false for an unknown instruction. */
static bool decode_extended(bks_cfi_machine *m, bks_cfi_instruction *in) {
    bks_reader *r = &m->reader;
    switch (in->opcode) {
    case DW_CFA_set_loc:
        in->opcode = DW_CFA_advance_loc;
        in->address = bks_cfi_read_address(m->cfi, m->fde, r, m->fde->program_offset);
        return true;
    case DW_CFA_advance_loc1:
    case DW_CFA_advance_loc2:
    case DW_CFA_advance_loc4:
        advance(m, in, bks_read_unsigned(r, (size_t)1 << (in->opcode - DW_CFA_advance_loc1)));
        return true;
    case DW_CFA_offset_extended:
    case DW_CFA_offset_extended_sf:
    case DW_CFA_GNU_negative_offset_extended: {
        in->number = bks_read_uleb(r);
        uint64_t operand = bks_read_leb128(r, in->opcode == DW_CFA_offset_extended_sf);
        bool negate = in->opcode == DW_CFA_GNU_negative_offset_extended;
        in->value = factored(m, negate ? 0 - operand : operand);
        in->opcode = DW_CFA_offset;
        return true;
    }
    case DW_CFA_val_offset:
    case DW_CFA_val_offset_sf:
        in->number = bks_read_uleb(r);
        in->value = factored(m, bks_read_leb128(r, in->opcode == DW_CFA_val_offset_sf));
        in->opcode = DW_CFA_val_offset;
        return true;
    case DW_CFA_restore_extended:
        in->opcode = DW_CFA_restore;
        in->number = bks_read_uleb(r);
        return true;
    case DW_CFA_undefined:
    case DW_CFA_same_value:
    case DW_CFA_def_cfa_register:
    case DW_CFA_GNU_args_size:
        in->number = bks_read_uleb(r);
        return true;
    case DW_CFA_register:
    case DW_CFA_def_cfa:
        in->number = bks_read_uleb(r);
        in->value = (int64_t)bks_read_uleb(r);
        return true;
    case DW_CFA_def_cfa_sf:
        in->opcode = DW_CFA_def_cfa;
        in->number = bks_read_uleb(r);
        in->value = factored(m, (uint64_t)bks_read_sleb(r));
        return true;
    case DW_CFA_def_cfa_offset_sf:
        in->opcode = DW_CFA_def_cfa_offset;
        in->value = factored(m, (uint64_t)bks_read_sleb(r));
        return true;
    case DW_CFA_expression:
    case DW_CFA_val_expression:
        in->number = bks_read_uleb(r);
        take_expression(r, in);
        return true;
    case DW_CFA_def_cfa_expression:
        take_expression(r, in);
        return true;
    case DW_CFA_AARCH64_set_ra_state:
        in->number = bks_read_uleb(r);
        /* Stripping does not need the offset of the signing instruction. */
        (void)bks_read_leb128(r, true);
        return m->cfi->cpu->signs_returns;
    case DW_CFA_AARCH64_negate_ra_state:
    case DW_CFA_AARCH64_negate_ra_state_with_pc:
        in->opcode = DW_CFA_AARCH64_negate_ra_state;
        return m->cfi->cpu->signs_returns;
    default:
        return false;
    }
}

static bool is_bare(uint8_t opcode) {
    return opcode == DW_CFA_nop || opcode == DW_CFA_remember_state ||
           opcode == DW_CFA_restore_state;
}

bks_status bks_cfi_decode(bks_cfi_machine *m, bks_cfi_instruction *in) {
    uint8_t byte = bks_read_u8(&m->reader);
    uint8_t packed = byte & (uint8_t)~DW_CFA_OPERAND_MASK;
    in->opcode = packed ? packed : byte;
    in->number = byte & DW_CFA_OPERAND_MASK;
    in->value = 0;
    in->size = 0;
    in->address = 0;
    if (packed == DW_CFA_advance_loc)
        advance(m, in, in->number);
    else if (packed == DW_CFA_offset)
        in->value = factored(m, bks_read_uleb(&m->reader));
    else if (byte == DW_CFA_def_cfa_offset)
        in->value = (int64_t)bks_read_uleb(&m->reader);
    else if (!packed && !is_bare(byte) && !decode_extended(m, in))
        return bks_cfi_fail(m, BKS_ERROR_MALFORMED, "unknown CFA instruction");
    if (m->reader.failed)
        return bks_cfi_fail(m, BKS_ERROR_TRUNCATED, "a CFA instruction is cut short");
    if (in->value != (int32_t)in->value || in->size > UINT16_MAX)
        return bks_cfi_fail(m, BKS_ERROR_LIMIT,
                            "a CFA offset is over 2 GiB, or an expression over 64 KiB");
    return BKS_OK;
}
