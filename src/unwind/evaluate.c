/* The evaluator: a row and a frame in, the caller's frame out. */
#include "format/dwarf/expression.h"
#include "unwind/effort.h"
#include "unwind/walker.h"

bks_status bks_walker_load(const bks_walker *walker, uint64_t address, uint64_t *value) {
    bks_window window = walker->window;
    bool is_checked = walker->flags & BKS_WALK_CHECK_PAGES;
    if (bks_window_holds(window, address) ||
        (window.high &&
         (is_checked ? bks_window_probe(&window, address) : bks_window_jump(&window, address)))) {
        *value = bks_window_load(address);
        return BKS_OK;
    }
    return bks_target_read(walker->target, address, value, sizeof *value);
}

bks_status bks_walker_get(const bks_walker *walker, const bks_frame_state *frame, unsigned slot,
                          uint64_t *value, bks_fault *fault) {
    if (slot >= BKS_SLOT_COUNT || !(frame->known & BKS_BIT(slot)))
        return bks_fault_set(fault, BKS_ERROR_UNAVAILABLE,
                             "the table needs a register whose value is lost", slot);
    uint64_t word = frame->words[slot];
    if (!(frame->saved & BKS_BIT(slot))) {
        *value = word;
        return BKS_OK;
    }
    bks_status status = bks_walker_load(walker, word, value);
    return status == BKS_OK ? status
                            : bks_fault_set(fault, status, "the stack cannot be read", word);
}

static bks_status get_current(const bks_walker *walker, unsigned slot, uint64_t *value,
                              bks_fault *fault) {
    const bks_cpu *cpu = walker->target->cpu;
    if (slot != cpu->sp && slot != cpu->pc)
        return bks_walker_get(walker, &walker->frame, slot, value, fault);
    *value = slot == cpu->sp ? walker->frame.sp : walker->frame.pc;
    return BKS_OK;
}

static bks_status get_by_number(const void *context, uint64_t number, uint64_t *value) {
    const bks_walker *walker = context;
    bks_fault ignored;
    return get_current(walker, bks_cpu_slot(walker->target->cpu, number), value, &ignored);
}

static bks_status read_for_expression(void *context, uint64_t address, void *buffer,
                                      size_t length) {
    const bks_walker *walker = context;
    return length == sizeof(uint64_t) ? bks_walker_load(walker, address, buffer)
                                      : bks_target_read(walker->target, address, buffer, length);
}

/* The rule's value, or for the AT_ kinds its address. `cfa` is NULL for the CFA's own rule. */
static bks_status compute(const bks_walker *walker, const bks_row *row, bks_rule rule,
                          const uint64_t *cfa, uint64_t *word, bks_fault *fault) {
    if (rule.kind == BKS_RULE_EXPRESSION || rule.kind == BKS_RULE_AT_EXPRESSION) {
        const bks_memory memory = {bks_pointer(bks_address(walker)), read_for_expression, NULL};
        uint64_t steps = 0;
        const bks_expression_host host = {&memory, walker, get_by_number, &steps};
        bks_span code = {row->programs[rule.source] + rule.offset, rule.size};
        bks_status status = bks_expression_evaluate(code, &host, cfa, word, fault);
        BKS_TRY(bks_effort_spend(walker->target, steps * BKS_EFFORT_OF_EXPRESSION_STEP,
                                 walker->frame.pc, fault));
        return status;
    }
    if (rule.kind == BKS_RULE_REGISTER || rule.kind == BKS_RULE_AT_REGISTER)
        BKS_TRY(get_current(walker, rule.source, word, fault));
    else if (cfa)
        *word = *cfa;
    else
        return bks_fault_set(fault, BKS_ERROR_MALFORMED, "the row has no CFA", row->start);
    *word += (uint64_t)rule.offset;
    return BKS_OK;
}

static bks_status compute_cfa(const bks_walker *walker, const bks_row *row, uint64_t *cfa,
                              bks_fault *fault) {
    BKS_TRY(compute(walker, row, row->cfa, NULL, cfa, fault));
    if (row->cfa.kind == BKS_RULE_AT_REGISTER) {
        uint64_t address = *cfa;
        bks_status status = bks_walker_load(walker, address, cfa);
        if (status != BKS_OK)
            return bks_fault_set(fault, status, "the stack cannot be read", address);
    }
    *cfa += (uint64_t)row->cfa_addend;
    return BKS_OK;
}

static bks_status apply(const bks_walker *walker, const bks_row *row, unsigned slot, uint64_t cfa,
                        bks_frame_state *caller, bks_fault *fault) {
    bks_rule rule = row->rules[slot];
    if (rule.kind == BKS_RULE_SAME || (rule.kind == BKS_RULE_REGISTER && !rule.offset)) {
        bks_frame_carry(&walker->frame, rule.kind == BKS_RULE_SAME ? slot : rule.source, caller,
                        slot);
    } else if (rule.kind != BKS_RULE_UNDEFINED) {
        uint64_t word;
        BKS_TRY(compute(walker, row, rule, &cfa, &word, fault));
        if (rule.kind == BKS_RULE_AT_CFA || rule.kind == BKS_RULE_AT_REGISTER ||
            rule.kind == BKS_RULE_AT_EXPRESSION)
            bks_frame_set_address(caller, slot, word);
        else
            bks_frame_set_value(caller, slot, word);
    }
    return BKS_OK;
}

/* In a function that realigns its stack, gcc says where registers are saved by expressions that
 * count from the frame pointer, and may leave those in force once the epilogue has popped it.
 * The pointer is then the caller's, and lies outside this frame. Returns the slots of such rules.
 */
static uint64_t outdated_rules(const bks_walker *walker, const bks_row *row, uint64_t cfa) {
    unsigned fp = walker->target->cpu->fp;
    uint64_t pointer, saved_at, slots = 0;
    bks_fault ignored;
    if (!bks_row_has(row, fp) || row->rules[fp].kind != BKS_RULE_AT_EXPRESSION ||
        row->cfa.kind != BKS_RULE_REGISTER ||
        get_current(walker, fp, &pointer, &ignored) != BKS_OK ||
        cfa - 1 - pointer < cfa - walker->frame.sp ||
        compute(walker, row, row->rules[fp], &cfa, &saved_at, &ignored) != BKS_OK ||
        saved_at != pointer)
        return 0;
    for (uint64_t left = row->ruled & walker->target->cpu->preserved; left; left &= left - 1)
        if (row->rules[bks_lowest_bit(left)].kind == BKS_RULE_AT_EXPRESSION)
            slots |= BKS_BIT(bks_lowest_bit(left));
    return slots;
}

bks_status bks_evaluate_row(const bks_walker *walker, const bks_row *row, bks_frame_state *caller,
                            bks_fault *fault) {
    const bks_cpu *cpu = walker->target->cpu;
    uint64_t cfa;
    BKS_TRY(compute_cfa(walker, row, &cfa, fault));

    uint64_t kept = cpu->preserved;
    if (row->return_slot != cpu->pc) /* a leaf's return address is still in the link register */
        kept |= BKS_BIT(row->return_slot);
    else if (!bks_row_has(row, cpu->pc))
        return bks_fault_set(fault, BKS_ERROR_MALFORMED, "the row has no return address",
                             row->start);
    *caller = walker->frame;
    uint64_t ruled = row->ruled & ~outdated_rules(walker, row, cfa);
    caller->known &= kept & ~ruled;
    caller->saved &= caller->known;
    if (!bks_row_has(row, cpu->sp))
        bks_frame_set_value(caller, cpu->sp, cfa);

    for (uint64_t left = ruled; left; left &= left - 1) {
        unsigned slot = bks_lowest_bit(left);
        bks_status status = apply(walker, row, slot, cfa, caller, fault);
        /* Any other register is merely lost, unless the table itself is broken. */
        if (status != BKS_OK && (slot == cpu->sp || slot == row->return_slot ||
                                 status == BKS_ERROR_MALFORMED || status == BKS_ERROR_LIMIT))
            return status;
    }
    BKS_TRY(bks_walker_get(walker, caller, cpu->sp, &caller->sp, fault));
    BKS_TRY(bks_walker_get(walker, caller, row->return_slot, &caller->pc, fault));
    if (row->return_slot != cpu->pc) {
        bks_frame_carry(caller, row->return_slot, caller, cpu->pc);
        caller->known &= ~BKS_BIT(row->return_slot);
        caller->saved &= caller->known;
    }
    return BKS_OK;
}
