/* From a machine's state to a row. */
#include "derive/machine.h"

static bool points_into(const bks_machine *m, unsigned slot, unsigned base) {
    bks_value value = bks_machine_get(m, slot);
    return value.kind == BKS_VALUE_SUM && value.base == base;
}

/* The steadiest register that lies a known distance from `base`, or BKS_NO_SLOT. */
static unsigned find_pointer(const bks_machine *m, unsigned base, bool prefers_frame_pointer) {
    const bks_cpu *cpu = m->cpu;
    bool has_fp = points_into(m, cpu->fp, base);
    if (points_into(m, cpu->sp, base) &&
        !(has_fp && prefers_frame_pointer && bks_machine_is_linked(m)))
        return cpu->sp;
    if (has_fp)
        return cpu->fp;
    uint64_t pointers = 0;
    for (uint64_t left = m->known & (BKS_BIT(cpu->general_count) - 1); left; left &= left - 1)
        if (points_into(m, bks_lowest_bit(left), base))
            pointers |= BKS_BIT(bks_lowest_bit(left));
    if (pointers & cpu->preserved)
        pointers &= cpu->preserved;
    return pointers ? bks_lowest_bit(pointers) : BKS_NO_SLOT;
}

/* The rule for a word on the moved stack. Its kind is UNDEFINED if no register leads there. */
static bks_rule in_moved_stack(const bks_machine *m, bks_value address) {
    unsigned slot = find_pointer(m, BKS_MOVED_STACK, true);
    if (slot == BKS_NO_SLOT)
        return bks_rule_of(BKS_RULE_UNDEFINED, 0, 0);
    return bks_rule_of(BKS_RULE_AT_REGISTER, slot,
                       (int32_t)((int64_t)address.offset - m->values[slot].offset));
}

static bool find_cfa(const bks_machine *m, bool prefers_frame_pointer, bks_row *row) {
    const bks_cpu *cpu = m->cpu;
    unsigned slot = find_pointer(m, cpu->sp, prefers_frame_pointer);
    /* A scratch register is lost at a call, so a copy on the stack is better. */
    if (slot == BKS_NO_SLOT || (slot != cpu->sp && !(cpu->preserved & BKS_BIT(slot)))) {
        for (const bks_store *s = m->stores; s < m->stores + m->store_count; s++) {
            if (s->value.base != cpu->sp || s->address.base != BKS_MOVED_STACK)
                continue;
            row->cfa = in_moved_stack(m, s->address);
            row->cfa_addend = cpu->call_push - s->value.offset;
            if (row->cfa.kind != BKS_RULE_UNDEFINED)
                return true;
        }
    }
    if (slot == BKS_NO_SLOT)
        return false;
    row->cfa = bks_rule_of(BKS_RULE_REGISTER, slot, cpu->call_push - m->values[slot].offset);
    row->cfa_addend = 0;
    return slot != cpu->sp || row->cfa.offset >= 0;
}

static bks_rule find_copy(const bks_machine *m, unsigned slot) {
    for (uint64_t left = m->known; left; left &= left - 1)
        if (bks_same_value(m->values[bks_lowest_bit(left)], bks_sum(slot, 0)))
            return bks_rule_of(BKS_RULE_REGISTER, bks_lowest_bit(left), 0);
    return bks_rule_of(BKS_RULE_UNDEFINED, 0, 0);
}

static bool has_return_address(const bks_row *row) {
    return !bks_row_has(row, row->return_slot) ||
           row->rules[row->return_slot].kind != BKS_RULE_UNDEFINED;
}

bool bks_row_since_entry(const bks_machine *m, bool prefers_frame_pointer, bks_row *row) {
    const bks_cpu *cpu = m->cpu;
    bks_row_init(row, cpu, 0);
    row->flags = m->signature;
    if (!find_cfa(m, prefers_frame_pointer, row))
        return false;
    uint64_t held = 0;
    for (uint64_t left = m->known & bks_callers_slots(cpu); left; left &= left - 1)
        if (bks_same_value(m->values[bks_lowest_bit(left)], bks_sum(bks_lowest_bit(left), 0)))
            held |= BKS_BIT(bks_lowest_bit(left));
    for (const bks_store *s = m->stores; s < m->stores + m->store_count; s++) {
        unsigned slot = s->value.base;
        if (slot == cpu->sp || ((row->ruled | (held & m->reloaded)) & BKS_BIT(slot)))
            continue;
        bks_rule rule = s->address.base == cpu->sp
                            ? bks_rule_of(BKS_RULE_AT_CFA, 0, s->address.offset - cpu->call_push)
                            : in_moved_stack(m, s->address);
        if (rule.kind != BKS_RULE_UNDEFINED)
            bks_row_set(row, slot, rule);
    }
    for (uint64_t left = bks_callers_slots(cpu) & ~held & ~row->ruled; left; left &= left - 1)
        bks_row_set(row, bks_lowest_bit(left), find_copy(m, bks_lowest_bit(left)));
    return has_return_address(row);
}

/* `cfa` is the sum that the row's CFA stands for. */
static bks_rule rule_for(bks_value value, bks_value cfa) {
    int64_t from_cfa = (int64_t)value.offset - cfa.offset;
    if (value.kind == BKS_VALUE_LOADED && value.base == cfa.base && from_cfa == (int32_t)from_cfa)
        return bks_rule_of(BKS_RULE_AT_CFA, 0, (int32_t)from_cfa);
    if (value.kind < BKS_VALUE_SUM || value.base == BKS_MOVED_STACK)
        return bks_rule_of(BKS_RULE_UNDEFINED, 0, 0);
    return bks_rule_of(value.kind == BKS_VALUE_SUM ? BKS_RULE_REGISTER : BKS_RULE_AT_REGISTER,
                       value.base, value.offset);
}

bool bks_row_until_return(const bks_machine *m, bks_value destination, int32_t dropped,
                          bks_row *row) {
    const bks_cpu *cpu = m->cpu;
    bks_row_init(row, cpu, 0);
    row->flags = cpu->signs_returns ? BKS_ROW_SIGNED : 0;
    bks_value cfa = bks_machine_get(m, cpu->sp);
    cfa.offset += dropped;
    if (!cfa.kind || (cfa.base == BKS_MOVED_STACK && !m->moved_to.kind)) {
        /* A callee that drops any number of arguments: go by where the call left its address. */
        if (destination.kind != BKS_VALUE_LOADED || destination.base == BKS_MOVED_STACK)
            return false;
        cfa = bks_sum(destination.base, destination.offset + (int32_t)sizeof(uint64_t));
    }
    if (cfa.base == BKS_MOVED_STACK) {
        row->cfa = bks_rule_of(BKS_RULE_AT_REGISTER, m->moved_to.base, m->moved_to.offset);
        row->cfa_addend = cfa.offset;
    } else {
        row->cfa = bks_rule_of(BKS_RULE_REGISTER, cfa.base, cfa.offset);
    }
    for (uint64_t left = bks_callers_slots(cpu); left; left &= left - 1) {
        unsigned slot = bks_lowest_bit(left);
        bks_value value = slot == cpu->return_slot ? destination : bks_machine_get(m, slot);
        if (!bks_same_value(value, bks_sum(slot, 0)))
            bks_row_set(row, slot, rule_for(value, cfa));
    }
    return has_return_address(row);
}

uint64_t bks_row_watched(const bks_cpu *cpu, const bks_row *row) {
    if (row->cfa.kind != BKS_RULE_REGISTER)
        return UINT64_MAX;
    for (uint64_t left = row->ruled; left; left &= left - 1)
        if (row->rules[bks_lowest_bit(left)].kind != BKS_RULE_AT_CFA)
            return UINT64_MAX;
    return (bks_callers_slots(cpu) & ~row->ruled) | BKS_BIT(cpu->sp) | BKS_BIT(cpu->fp) |
           BKS_BIT(row->cfa.source);
}
