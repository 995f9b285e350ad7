/* The CFA instructions that compilers mostly write, with operands of one byte. An uncached walk
 * spends most of its time on these, so they are run without being decoded first. */
#include "format/dwarf/machine.h"

typedef struct shortcut {
    const uint8_t *at, *end;
    uint64_t unit;
    uint64_t left; /* from the location to the PC */
} shortcut;

static inline bool has_small_operands(const shortcut *s, ptrdiff_t count) {
    return s->end - s->at > count && (s->at[1] | s->at[count]) < 0x80;
}

static inline bool is_packed(uint8_t byte, unsigned opcode) {
    return (byte & ~(unsigned)DW_CFA_OPERAND_MASK) == opcode;
}

static inline uint64_t packed_distance(const shortcut *s) {
    return (*s->at & DW_CFA_OPERAND_MASK) * s->unit;
}

/* Moves from a DW_CFA_remember_state past its DW_CFA_restore_state, if that precedes the PC. */
static BKS_ALWAYS_INLINE bool skip_epilogue(shortcut *from) {
    shortcut s = *from;
    for (s.at++; s.at < s.end;) {
        if (is_packed(*s.at, DW_CFA_advance_loc) && packed_distance(&s) <= s.left) {
            s.left -= packed_distance(&s);
            s.at++;
        } else if (*s.at == DW_CFA_def_cfa_offset && has_small_operands(&s, 1)) {
            s.at += 2;
        } else if (*s.at == DW_CFA_def_cfa && has_small_operands(&s, 2)) {
            s.at += 3;
        } else if (*s.at == DW_CFA_restore_state) {
            *from = (shortcut){s.at + 1, s.end, s.unit, s.left};
            return true;
        } else {
            break;
        }
    }
    return false;
}

bool bks_cfi_run_common(bks_cfi_machine *m, bks_cfa_state *cfa) {
    const bks_span code = m->reader.span;
    const int64_t factor = m->fde->cie.data_alignment;
    shortcut s = {NULL, NULL, m->fde->cie.code_alignment, m->pc - m->location};
    /* Within these bounds nothing below can overflow. */
    if (m->checking || m->writable != UINT64_MAX || m->pc > INT64_MAX || s.unit > UINT16_MAX ||
        factor != (int16_t)factor || !code.size)
        return false;
    const unsigned general_count = m->cfi->cpu->general_count;
    const bool in_fde = m->in_fde;
    bks_row *row = m->row;
    uint64_t saved = 0;
    bool is_done = false;
    for (s.at = code.data + m->reader.position, s.end = code.data + code.size; s.at < s.end;) {
        uint8_t byte = *s.at;
        unsigned number = byte & DW_CFA_OPERAND_MASK;
        if (is_packed(byte, DW_CFA_advance_loc) && in_fde) {
            if ((is_done = packed_distance(&s) > s.left)) {
                row->end = bks_min(m->pc - s.left + packed_distance(&s), row->end);
                s.at++;
                break;
            }
            s.left -= packed_distance(&s);
            s.at++;
        } else if (byte == DW_CFA_def_cfa_offset && has_small_operands(&s, 1)) {
            cfa->offset = s.at[1];
            s.at += 2;
        } else if (is_packed(byte, DW_CFA_offset) && number < general_count &&
                   has_small_operands(&s, 1)) {
            row->rules[number] = bks_rule_of(BKS_RULE_AT_CFA, 0, (int32_t)(s.at[1] * factor));
            saved |= BKS_BIT(number);
            s.at += 2;
        } else if (byte == DW_CFA_nop) {
            s.at++;
        } else if (byte == DW_CFA_def_cfa && has_small_operands(&s, 2)) {
            *cfa = (bks_cfa_state){.number = s.at[1], .offset = s.at[2]};
            s.at += 3;
        } else if (byte != DW_CFA_remember_state || !in_fde || !skip_epilogue(&s)) {
            break;
        }
    }
    row->ruled |= saved;
    m->restored &= ~saved;
    m->location = m->pc - s.left;
    m->reader.position = (size_t)(s.at - code.data);
    return is_done;
}
