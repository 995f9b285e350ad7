/* From rows to call frame instructions: each says how a row differs from the one before. */
#include "format/dwarf/constants.h"
#include "format/dwarf/emit.h"

enum { SLOT_SIZE = 8 };

static void write_opcode(bks_row_writer *w, unsigned opcode) {
    bks_writer *out = w->writer->out;
    uint32_t delta = (uint32_t)(w->wanted - w->location);
    w->location = w->wanted;
    if (delta > DW_CFA_OPERAND_MASK) {
        unsigned log_size = delta > UINT16_MAX ? 2 : delta > UINT8_MAX;
        bks_write_u8(out, (uint8_t)(DW_CFA_advance_loc1 + log_size));
        bks_write_bytes(out, &delta, (size_t)1 << log_size);
    } else if (delta) {
        bks_write_u8(out, (uint8_t)(DW_CFA_advance_loc | delta));
    }
    bks_write_u8(out, (uint8_t)opcode);
}

/* Low registers fit in the opcode, if it has a packed form. */
static void write_for_register(bks_row_writer *w, unsigned packed, unsigned extended,
                               unsigned slot) {
    unsigned number = bks_cpu_number(w->cpu, slot);
    bool fits = packed && number <= DW_CFA_OPERAND_MASK;
    write_opcode(w, fits ? packed | number : extended);
    if (!fits)
        bks_write_uleb(w->writer->out, number);
}

/* The expression for a rule's sum, and then perhaps for the word there plus `addend`. One that
 * counts from the CFA finds that on the stack. */
static void write_expression(bks_writer *out, bks_rule rule, bool loads, int32_t addend) {
    size_t length_at = out->size;
    bks_write_u8(out, 0);
    bks_write_u8(out, rule.kind == BKS_RULE_AT_CFA ? DW_OP_consts : DW_OP_breg0 + rule.source);
    bks_write_sleb(out, rule.offset);
    if (loads) {
        bks_write_u8(out, DW_OP_deref);
        bks_write_u8(out, DW_OP_consts);
        bks_write_sleb(out, addend);
    }
    if (loads || rule.kind == BKS_RULE_AT_CFA)
        bks_write_u8(out, DW_OP_plus);
    uint8_t length = (uint8_t)(out->size - length_at - 1);
    bks_writer_patch(out, length_at, &length, sizeof length);
}

static bool is_plain(bks_rule cfa) { return cfa.kind == BKS_RULE_REGISTER && cfa.offset >= 0; }

static void write_cfa(bks_row_writer *w, const bks_row *row) {
    const bks_rule before = w->row.cfa, cfa = row->cfa;
    if (bks_same_rule(before, cfa) && w->row.cfa_addend == row->cfa_addend)
        return;
    w->row.cfa = cfa;
    w->row.cfa_addend = row->cfa_addend;
    if (!is_plain(cfa)) {
        write_opcode(w, DW_CFA_def_cfa_expression);
        write_expression(w->writer->out, cfa, cfa.kind == BKS_RULE_AT_REGISTER, row->cfa_addend);
        return;
    }
    bool has_moved = !is_plain(before) || cfa.offset != before.offset;
    if (is_plain(before) && cfa.source == before.source)
        write_opcode(w, DW_CFA_def_cfa_offset);
    else
        write_for_register(w, 0, has_moved ? DW_CFA_def_cfa : DW_CFA_def_cfa_register, cfa.source);
    if (has_moved)
        bks_write_uleb(w->writer->out, (uint64_t)cfa.offset);
}

static void write_rule(bks_row_writer *w, unsigned slot, bks_rule rule) {
    bks_writer *out = w->writer->out;
    bool is_in_slot = rule.kind == BKS_RULE_AT_CFA && rule.offset % SLOT_SIZE == 0;
    if (is_in_slot && rule.offset <= 0) {
        write_for_register(w, DW_CFA_offset, DW_CFA_offset_extended, slot);
        bks_write_uleb(out, (uint64_t)(rule.offset / -SLOT_SIZE));
    } else if (is_in_slot) {
        write_for_register(w, 0, DW_CFA_offset_extended_sf, slot);
        bks_write_sleb(out, rule.offset / -SLOT_SIZE);
    } else if (rule.kind == BKS_RULE_AT_CFA || rule.kind == BKS_RULE_AT_REGISTER) {
        write_for_register(w, 0, DW_CFA_expression, slot);
        write_expression(out, rule, false, 0);
    } else if (rule.kind == BKS_RULE_REGISTER) {
        write_for_register(w, 0, DW_CFA_register, slot);
        bks_write_uleb(out, bks_cpu_number(w->cpu, rule.source));
    } else {
        write_for_register(w, 0, DW_CFA_undefined, slot);
    }
    bks_row_set(&w->row, slot, rule);
}

void bks_eh_begin_rows(bks_row_writer *w, bks_eh_writer *writer, const bks_cpu *cpu, bks_fde *fde) {
    /* The last two bytes say where a call has pushed the return address. */
    const uint8_t entry[] = {DW_CFA_def_cfa, cpu->sp, cpu->call_push,
                             DW_CFA_offset | cpu->return_slot, 1};
    _Static_assert(sizeof entry == sizeof writer->entry_program, "the writer keeps it");
    memcpy(writer->entry_program, entry, sizeof entry);
    bks_cie *cie = &fde->cie;
    cie->code_alignment = 1;
    cie->data_alignment = -SLOT_SIZE;
    cie->return_column = cpu->return_slot;
    cie->program = (bks_span){writer->entry_program, sizeof entry - (cpu->call_push ? 0 : 2)};
    cie->personality_encoding = cie->personality ? DW_EH_PE_absptr : DW_EH_PE_omit;
    cie->lsda_encoding = fde->lsda ? DW_EH_PE_absptr : DW_EH_PE_omit;
    bks_eh_begin_fde(writer, fde);
    w->writer = writer;
    w->cpu = cpu;
    w->location = fde->start;
    bks_row_init_at_entry(&w->row, cpu, fde->start);
}

void bks_eh_write_row(bks_row_writer *w, const bks_row *row) {
    w->wanted = row->start;
    write_cfa(w, row);
    for (uint64_t left = row->ruled | w->row.ruled; left; left &= left - 1) {
        unsigned slot = bks_lowest_bit(left);
        if (!bks_row_has(row, slot))
            write_for_register(w, DW_CFA_restore, DW_CFA_restore_extended, slot);
        else if (!bks_row_has(&w->row, slot) ||
                 !bks_same_rule(row->rules[slot], w->row.rules[slot]))
            write_rule(w, slot, row->rules[slot]);
    }
    if ((row->flags ^ w->row.flags) & BKS_ROW_SIGNED)
        write_opcode(w, DW_CFA_AARCH64_negate_ra_state);
    w->row.ruled = row->ruled;
    w->row.flags = row->flags;
}
