#include "unwind/described.h"

bool bks_described_row(const bks_walker *walker, bks_row *row, bks_method *method, bool *is_guess) {
    const bks_target *target = walker->target;
    const bks_cpu *cpu = target->cpu;
    bks_frame_layout layout = {0};
    if (target->accessors.describe_frame(target->context, walker->thread,
                                         (const bks_cursor *)walker, &layout) != BKS_OK ||
        layout.base >= cpu->general_count)
        return false;

    bks_row_init(row, cpu, walker->frame.pc);
    row->cfa = bks_rule_of(BKS_RULE_REGISTER, layout.base, layout.sp_offset);
    for (uint64_t left = cpu->preserved | BKS_BIT(cpu->return_slot); left; left &= left - 1)
        bks_row_set(row, bks_lowest_bit(left), bks_rule_of(BKS_RULE_UNDEFINED, 0, 0));
    for (unsigned slot = 0; slot < cpu->general_count; slot++) {
        if (layout.saved & BKS_BIT(slot))
            bks_row_set(row, slot,
                        bks_rule_of(BKS_RULE_AT_REGISTER, layout.base, layout.offsets[slot]));
        else if ((layout.kept & BKS_BIT(slot)) && slot != cpu->sp)
            bks_row_set(row, slot, bks_rule_of(BKS_RULE_SAME, 0, 0));
    }
    if ((layout.saved | layout.kept) & BKS_BIT(cpu->pc))
        row->return_slot = cpu->pc;
    row->flags = layout.outermost     ? BKS_ROW_OUTERMOST
                 : layout.interrupted ? BKS_ROW_SIGNAL
                                      : BKS_ROW_SIGNED;
    bool is_leaf = layout.base == cpu->sp && !layout.interrupted;
    *method = is_leaf ? BKS_METHOD_LEAF : BKS_METHOD_FRAME_POINTER;
    /* Only a look at the code can tell that a frame without a frame pointer has a size. */
    if (is_leaf && layout.guessed && layout.sp_offset > cpu->call_push)
        *method = BKS_METHOD_EPILOGUE;
    *is_guess = layout.guessed;
    return true;
}
