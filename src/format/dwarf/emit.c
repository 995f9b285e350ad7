#include "format/dwarf/emit.h"

#include "format/dwarf/constants.h"

enum { LENGTH_SIZE = 4, ENTRY_ALIGNMENT = 4, POINTER_SIZE = 8, CIE_VERSION = 1 };

static void end_entry(bks_writer *out, size_t offset) {
    _Static_assert(DW_CFA_nop == 0, "the padding is made of no-ops");
    bks_writer_align(out, ENTRY_ALIGNMENT);
    uint32_t length = (uint32_t)(out->size - offset - LENGTH_SIZE);
    bks_writer_patch(out, offset, &length, sizeof length);
}

static uint8_t absolute_form(const bks_eh_writer *w, uint8_t encoding) {
    return encoding == DW_EH_PE_omit || w->address ? DW_EH_PE_omit : encoding & DW_EH_PE_indirect;
}

static bool is_last_cie(const bks_eh_writer *writer, const bks_cie *a) {
    const bks_cie *b = &writer->cie;
    if (!writer->has_cie || writer->out->failed)
        return false;
    const bks_span program = {writer->out->data + writer->program_offset, b->program.size};
    return a->code_alignment == b->code_alignment && a->data_alignment == b->data_alignment &&
           a->return_column == b->return_column && a->personality == b->personality &&
           a->personality_encoding == b->personality_encoding &&
           a->lsda_encoding == b->lsda_encoding && a->is_signal_frame == b->is_signal_frame &&
           a->signs_with_b_key == b->signs_with_b_key && bks_span_equals(a->program, program);
}

static void write_cie(bks_eh_writer *writer, const bks_cie *cie) {
    bks_writer *out = writer->out;
    bool has_personality = cie->personality_encoding != DW_EH_PE_omit;
    bool has_lsda = cie->lsda_encoding != DW_EH_PE_omit;
    bks_write_u64(out, 0); /* the length, and the id that marks a CIE */
    bks_write_u8(out, CIE_VERSION);
    bks_write_bytes(out, "zP", 1U + has_personality);
    bks_write_bytes(out, "L", has_lsda);
    bks_write_bytes(out, "RS", 1U + cie->is_signal_frame);
    bks_write_string(out, cie->signs_with_b_key ? "B" : "");
    bks_write_uleb(out, cie->code_alignment);
    bks_write_sleb(out, cie->data_alignment);
    bks_write_u8(out, (uint8_t)cie->return_column);
    bks_write_uleb(out, (has_personality ? 1U + POINTER_SIZE : 0) + has_lsda + 1U);
    if (has_personality) {
        bks_write_u8(out, cie->personality_encoding);
        bks_write_u64(out, cie->personality);
    }
    if (has_lsda)
        bks_write_u8(out, cie->lsda_encoding);
    bks_write_u8(out, cie->fde_encoding);
    writer->program_offset = out->size;
    bks_write_bytes(out, cie->program.data, cie->program.size);
    end_entry(out, cie->offset);
    writer->cie = *cie;
    writer->cie.program.data = NULL;
    writer->has_cie = true;
}

static void write_code_value(const bks_eh_writer *w, uint64_t value) {
    bks_write_bytes(w->out, &value, w->address ? sizeof(uint32_t) : POINTER_SIZE);
}

static void write_code_address(const bks_eh_writer *w, uint64_t address) {
    write_code_value(w, w->address ? address - w->address - w->out->size : address);
}

void bks_eh_begin_fde(bks_eh_writer *writer, const bks_fde *fde) {
    bks_writer *out = writer->out;
    bks_cie cie = fde->cie;
    cie.offset = out->size;
    cie.fde_encoding = writer->address ? DW_EH_PE_pcrel | DW_EH_PE_sdata4 : DW_EH_PE_absptr;
    cie.personality_encoding = absolute_form(writer, cie.personality_encoding);
    cie.lsda_encoding = absolute_form(writer, cie.lsda_encoding);
    if (!is_last_cie(writer, &cie))
        write_cie(writer, &cie);
    writer->fde_offset = out->size;
    bks_write_u32(out, 0);
    bks_write_u32(out, (uint32_t)(out->size - writer->cie.offset));
    write_code_address(writer, fde->start);
    write_code_value(writer, fde->end - fde->start);
    size_t lsda_size = cie.lsda_encoding == DW_EH_PE_omit ? 0 : POINTER_SIZE;
    bks_write_uleb(out, lsda_size);
    bks_write_bytes(out, &fde->lsda, lsda_size);
}

void bks_eh_end_fde(bks_eh_writer *writer) { end_entry(writer->out, writer->fde_offset); }

static void skip_operands(bks_reader *program, uint8_t opcode) {
    /* A digit is a size in bytes, 'n' a LEB128 number and 'b' a block with its length. */
    static const char operands[DW_CFA_OPERAND_MASK + 1][3] = {
        [DW_CFA_advance_loc1] = "1",
        [DW_CFA_advance_loc2] = "2",
        [DW_CFA_advance_loc4] = "4",
        [DW_CFA_offset_extended] = "nn",
        [DW_CFA_restore_extended] = "n",
        [DW_CFA_undefined] = "n",
        [DW_CFA_same_value] = "n",
        [DW_CFA_register] = "nn",
        [DW_CFA_def_cfa] = "nn",
        [DW_CFA_def_cfa_register] = "n",
        [DW_CFA_def_cfa_offset] = "n",
        [DW_CFA_def_cfa_expression] = "b",
        [DW_CFA_expression] = "nb",
        [DW_CFA_offset_extended_sf] = "nn",
        [DW_CFA_def_cfa_sf] = "nn",
        [DW_CFA_def_cfa_offset_sf] = "n",
        [DW_CFA_val_offset] = "nn",
        [DW_CFA_val_offset_sf] = "nn",
        [DW_CFA_val_expression] = "nb",
        [DW_CFA_GNU_args_size] = "n",
        [DW_CFA_GNU_negative_offset_extended] = "nn"};
    int packed = opcode & ~DW_CFA_OPERAND_MASK;
    const char *form = !packed ? operands[opcode] : packed == DW_CFA_offset ? "n" : "";
    for (; *form; form++) {
        if (*form == 'n')
            (void)bks_read_uleb(program);
        else
            bks_reader_skip(program,
                            *form == 'b' ? bks_read_uleb(program) : (uint64_t)(*form - '0'));
    }
}

/* DW_CFA_set_loc alone holds an encoded pointer. The rest is copied in runs. */
void bks_eh_copy_fde(bks_eh_writer *writer, const bks_cfi *cfi, const bks_fde *fde) {
    bks_eh_begin_fde(writer, fde);
    bks_reader program = bks_reader_over(fde->program);
    size_t copied = 0;
    size_t end = 0; /* of the last instruction that is not padding */
    while (bks_reader_left(&program)) {
        uint8_t opcode = bks_read_u8(&program);
        skip_operands(&program, opcode);
        if (opcode == DW_CFA_set_loc) {
            bks_write_bytes(writer->out, fde->program.data + copied, program.position - copied);
            write_code_address(writer,
                               bks_cfi_read_address(cfi, fde, &program, fde->program_offset));
            copied = program.position;
        }
        if (opcode != DW_CFA_nop)
            end = program.position;
    }
    if (end > copied)
        bks_write_bytes(writer->out, fde->program.data + copied, end - copied);
    bks_eh_end_fde(writer);
}

void bks_eh_copy_all(bks_eh_writer *writer, const bks_cfi *cfi) {
    bks_fde fde;
    bks_fault fault;
    for (uint64_t offset = 0; bks_cfi_next_fde(cfi, &offset, &fde, &fault) == BKS_OK;)
        if (fde.end > fde.start)
            bks_eh_copy_fde(writer, cfi, &fde);
}

void bks_eh_finish(bks_eh_writer *writer) {
    if (writer->out->size)
        bks_write_u32(writer->out, 0);
}
