/* Runs CFA instructions up to a PC.
 *
 * There is no stack of remembered states, which would not fit a signal stack. If a state is
 * restored before the PC is reached, nothing between the two instructions matters and it is
 * skipped; if not, the state is never needed. DW_CFA_restore likewise runs the CIE's few
 * instructions again instead of keeping its row. */
#include "format/dwarf/cfi.h"
#include "format/dwarf/constants.h"

typedef struct instruction {
    uint8_t opcode;
    uint64_t number;  /* the register operand */
    int64_t value;    /* the other operand: factored, or an expression's position */
    uint64_t size;    /* of an expression */
    uint64_t address; /* after an advance */
} instruction;

typedef struct machine {
    const bks_cfi *cfi;
    const bks_fde *fde;
    bks_row *row;
    bks_fault *fault;
    uint64_t pc;
    uint64_t location;
    uint64_t restored; /* slots that are to take the CIE's rule */
    uint64_t writable; /* slots that instructions may change */
    bks_reader reader;
    bool in_fde;
    bool checking; /* visit every instruction, whatever the PC */
} machine;

static bks_status fail(const machine *m, bks_status status, const char *what) {
    uint64_t base = m->in_fde ? m->fde->program_offset : m->fde->cie.program_offset;
    return bks_fault_set(m->fault, status, what, base + m->reader.position);
}

static int64_t factored(const machine *m, uint64_t operand) {
    return (int64_t)(operand * (uint64_t)m->fde->cie.data_alignment);
}

static inline void advance(const machine *m, instruction *in, uint64_t delta) {
    in->opcode = DW_CFA_advance_loc;
    in->address = m->location + delta * m->fde->cie.code_alignment;
}

static void take_expression(bks_reader *reader, instruction *in) {
    in->size = bks_read_uleb(reader);
    in->value = (int64_t)reader->position;
    bks_reader_skip(reader, in->size);
}

/* Reduces the variants of each instruction to one opcode. Returns false for an unknown one. */
static bool decode_extended(machine *m, instruction *in) {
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
    case DW_CFA_AARCH64_negate_ra_state:
    case DW_CFA_AARCH64_negate_ra_state_with_pc:
        in->opcode = DW_CFA_AARCH64_negate_ra_state;
        return m->cfi->cpu->arch == BKS_ARCH_AARCH64;
    case DW_CFA_remember_state:
    case DW_CFA_restore_state:
        return true;
    default:
        return false;
    }
}

static BKS_ALWAYS_INLINE bks_status decode(machine *m, instruction *in) {
    uint8_t byte = bks_read_u8(&m->reader);
    uint8_t packed = byte & (uint8_t)~DW_CFA_OPERAND_MASK;
    *in = (instruction){.opcode = packed ? packed : byte, .number = byte & DW_CFA_OPERAND_MASK};
    if (packed == DW_CFA_advance_loc)
        advance(m, in, in->number);
    else if (packed == DW_CFA_offset)
        in->value = factored(m, bks_read_uleb(&m->reader));
    else if (byte == DW_CFA_def_cfa_offset)
        in->value = (int64_t)bks_read_uleb(&m->reader);
    else if (!packed && byte != DW_CFA_nop && !decode_extended(m, in))
        return fail(m, BKS_ERROR_MALFORMED, "unknown CFA instruction");
    if (m->reader.failed)
        return fail(m, BKS_ERROR_TRUNCATED, "a CFA instruction is cut short");
    if (in->value != (int32_t)in->value || in->size > UINT16_MAX)
        return fail(m, BKS_ERROR_LIMIT, "a CFA offset is over 2 GiB, or an expression over 64 KiB");
    return BKS_OK;
}

/* Moves past the matching DW_CFA_restore_state, or gives BKS_END if the PC comes first. */
static bks_status skip_remembered(machine *m) {
    machine ahead = *m;
    for (size_t depth = 1; bks_reader_left(&ahead.reader);) {
        instruction in;
        BKS_TRY(decode(&ahead, &in));
        if (in.opcode == DW_CFA_advance_loc) {
            if (in.address > m->pc)
                break;
            ahead.location = in.address;
        }
        depth += in.opcode == DW_CFA_remember_state;
        if (in.opcode == DW_CFA_restore_state && --depth == 0) {
            *m = ahead;
            return BKS_OK;
        }
    }
    return BKS_END;
}

static bks_rule expression_rule(const machine *m, bks_rule_kind kind, const instruction *in) {
    return (bks_rule){(uint8_t)kind, m->in_fde, (uint16_t)in->size, (int32_t)in->value};
}

/* Rules for registers without a slot are dropped: no caller can ask for them. */
static inline void set_rule(machine *m, uint64_t number, bks_rule rule) {
    unsigned slot = bks_cpu_slot(m->cfi->cpu, number);
    if (slot == BKS_NO_SLOT || !(m->writable & BKS_BIT(slot)))
        return;
    bks_row_set(m->row, slot, rule);
    m->restored &= ~BKS_BIT(slot);
}

static void set_register_rule(machine *m, const instruction *in) {
    unsigned source = bks_cpu_slot(m->cfi->cpu, (uint64_t)in->value);
    bks_rule_kind kind = source == BKS_NO_SLOT ? BKS_RULE_UNDEFINED : BKS_RULE_REGISTER;
    set_rule(m, in->number, bks_rule_of(kind, source, 0));
}

static void restore(machine *m, uint64_t number) {
    unsigned slot = bks_cpu_slot(m->cfi->cpu, number);
    if (slot == BKS_NO_SLOT || !(m->writable & BKS_BIT(slot)))
        return;
    m->row->ruled &= ~BKS_BIT(slot);
    m->restored |= BKS_BIT(slot);
}

/* The CFA's register and offset outlive an expression, because hand-written code returns to them
 * with DW_CFA_def_cfa_register alone, and libgcc allows it. */
typedef struct cfa_state {
    uint64_t number;
    int32_t offset;
    bks_rule expression;
} cfa_state;

static BKS_ALWAYS_INLINE void execute(machine *m, const instruction *in, cfa_state *cfa) {
    int32_t value = (int32_t)in->value;
    switch (in->opcode) {
    case DW_CFA_def_cfa:
    case DW_CFA_def_cfa_register:
        cfa->offset = in->opcode == DW_CFA_def_cfa ? value : cfa->offset;
        cfa->number = in->number;
        cfa->expression.kind = BKS_RULE_UNDEFINED;
        break;
    case DW_CFA_def_cfa_offset:
        cfa->offset = value;
        break;
    case DW_CFA_def_cfa_expression:
        cfa->expression = expression_rule(m, BKS_RULE_EXPRESSION, in);
        break;
    case DW_CFA_offset:
        set_rule(m, in->number, bks_rule_of(BKS_RULE_AT_CFA, 0, value));
        break;
    case DW_CFA_val_offset:
        set_rule(m, in->number, bks_rule_of(BKS_RULE_CFA, 0, value));
        break;
    case DW_CFA_undefined:
        set_rule(m, in->number, bks_rule_of(BKS_RULE_UNDEFINED, 0, 0));
        break;
    case DW_CFA_same_value:
        set_rule(m, in->number, bks_rule_of(BKS_RULE_SAME, 0, 0));
        break;
    case DW_CFA_register:
        set_register_rule(m, in);
        break;
    case DW_CFA_expression:
        set_rule(m, in->number, expression_rule(m, BKS_RULE_AT_EXPRESSION, in));
        break;
    case DW_CFA_val_expression:
        set_rule(m, in->number, expression_rule(m, BKS_RULE_EXPRESSION, in));
        break;
    case DW_CFA_restore:
        restore(m, in->number);
        break;
    case DW_CFA_AARCH64_negate_ra_state:
        if (m->writable == UINT64_MAX)
            m->row->flags ^= BKS_ROW_SIGNED;
        break;
    default:
        break;
    }
}

static bks_status remember(machine *m, size_t *remembered) {
    bks_status status = m->checking ? BKS_END : skip_remembered(m);
    if (status != BKS_END)
        return status;
    if (++*remembered > BKS_CFI_MAX_REMEMBERED)
        return fail(m, BKS_ERROR_LIMIT, "over 64 CFA states are remembered at once");
    return BKS_OK;
}

/* Nine instructions in ten are one of these, with an operand of one byte. */
static BKS_ALWAYS_INLINE void run_common(machine *m, cfa_state *cfa) {
    const uint8_t *code = m->reader.span.data;
    const bks_cie *cie = &m->fde->cie;
    if (cie->code_alignment > UINT16_MAX || cie->data_alignment != (int16_t)cie->data_alignment)
        return;
    size_t at = m->reader.position;
    while (at + 1 < m->reader.span.size) {
        unsigned packed = code[at] & ~(unsigned)DW_CFA_OPERAND_MASK;
        unsigned low_bits = code[at] & DW_CFA_OPERAND_MASK;
        uint8_t operand = code[at + 1];
        if (packed == DW_CFA_advance_loc && m->in_fde &&
            low_bits * cie->code_alignment <= m->pc - m->location) {
            m->location += low_bits * cie->code_alignment;
            at++;
        } else if (code[at] == DW_CFA_def_cfa_offset && operand < 0x80) {
            cfa->offset = operand;
            at += 2;
        } else if (packed == DW_CFA_offset && operand < 0x80) {
            set_rule(m, low_bits, bks_rule_of(BKS_RULE_AT_CFA, 0, (int32_t)factored(m, operand)));
            at += 2;
        } else {
            break;
        }
    }
    m->reader.position = at;
}

static bks_status run(machine *m, bool in_fde, cfa_state *cfa) {
    m->in_fde = in_fde;
    m->reader = bks_reader_over(in_fde ? m->fde->program : m->fde->cie.program);
    size_t remembered = 0;
    for (run_common(m, cfa); bks_reader_left(&m->reader); run_common(m, cfa)) {
        instruction in;
        BKS_TRY(decode(m, &in));
        if (in.opcode == DW_CFA_advance_loc) {
            if (!in_fde || in.address < m->location)
                return fail(m, BKS_ERROR_MALFORMED, "a CFA location moves backwards or in a CIE");
            if (in.address > m->pc) {
                m->row->end = bks_min(in.address, m->row->end);
                break;
            }
            m->location = in.address;
        } else if (in.opcode == DW_CFA_remember_state) {
            BKS_TRY(remember(m, &remembered));
        } else if (in.opcode == DW_CFA_restore_state) {
            if (remembered-- == 0)
                return fail(m, BKS_ERROR_MALFORMED, "a CFA state is restored but not remembered");
        } else {
            execute(m, &in, cfa);
        }
    }
    return BKS_OK;
}

static bks_status finish(machine *m, const cfa_state *cfa) {
    bks_row *row = m->row;
    const bks_cpu *cpu = m->cfi->cpu;
    row->start = m->location;
    row->return_slot = (uint8_t)bks_cpu_slot(cpu, m->fde->cie.return_column);
    if (row->return_slot == BKS_NO_SLOT)
        return fail(m, BKS_ERROR_MALFORMED, "a CIE names an unknown return address register");
    if (bks_row_has(row, row->return_slot) &&
        row->rules[row->return_slot].kind == BKS_RULE_UNDEFINED)
        row->flags |= BKS_ROW_OUTERMOST;

    unsigned slot = bks_cpu_slot(cpu, cfa->number);
    if (cfa->expression.kind == BKS_RULE_EXPRESSION)
        row->cfa = cfa->expression;
    else if (slot != BKS_NO_SLOT)
        row->cfa = bks_rule_of(BKS_RULE_REGISTER, slot, cfa->offset);
    else if (!(row->flags & BKS_ROW_OUTERMOST))
        return fail(m, BKS_ERROR_MALFORMED, "the CFA is undefined or in an unknown register");
    return BKS_OK;
}

static bks_status decode_row(machine *m) {
    const bks_fde *fde = m->fde;
    bks_row_init(m->row, m->cfi->cpu, fde->start);
    m->row->end = fde->end;
    m->row->programs[0] = fde->cie.program.data;
    m->row->programs[1] = fde->program.data;
    m->row->flags = fde->cie.is_signal_frame ? BKS_ROW_SIGNAL : 0;
    m->location = fde->start;
    m->writable = UINT64_MAX;
    cfa_state cfa = {.number = UINT64_MAX};
    BKS_TRY(run(m, false, &cfa));
    uint64_t initial = m->row->ruled;
    BKS_TRY(run(m, true, &cfa));
    m->writable = m->restored & initial;
    if (m->writable) {
        cfa_state ignored = cfa;
        BKS_TRY(run(m, false, &ignored));
    }
    return finish(m, &cfa);
}

bks_status bks_cfi_row(const bks_cfi *cfi, const bks_fde *fde, uint64_t pc, bks_row *row,
                       bks_fault *fault) {
    machine m = {.cfi = cfi, .fde = fde, .row = row, .fault = fault, .pc = pc};
    return decode_row(&m);
}

bks_status bks_cfi_check(const bks_cfi *cfi, const bks_fde *fde, bks_fault *fault) {
    bks_row row;
    machine m = {
        .cfi = cfi, .fde = fde, .row = &row, .fault = fault, .pc = UINT64_MAX, .checking = true};
    return decode_row(&m);
}

bks_status bks_cfi_pushed_arguments(const bks_cfi *cfi, const bks_fde *fde, uint64_t pc,
                                    uint64_t *size, bks_fault *fault) {
    machine m = {.cfi = cfi,
                 .fde = fde,
                 .fault = fault,
                 .location = fde->start,
                 .reader = bks_reader_over(fde->program),
                 .in_fde = true};
    for (*size = 0; bks_reader_left(&m.reader) && m.location <= pc;) {
        instruction in;
        BKS_TRY(decode(&m, &in));
        if (in.opcode == DW_CFA_advance_loc)
            m.location = in.address;
        else if (in.opcode == DW_CFA_GNU_args_size)
            *size = in.number;
    }
    return BKS_OK;
}
