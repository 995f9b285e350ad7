/* Rows from a bks_frame_layout. */
#include "unwind/rows/sources.h"

static void make_row(const bks_query *query, const bks_frame_layout *layout, bks_row *row) {
    const bks_cpu *cpu = query->target->cpu;
    bks_row_init(row, cpu, query->pc);
    row->cfa = bks_rule_of(BKS_RULE_REGISTER, layout->base, layout->sp_offset);
    bks_row_lose(row, cpu->preserved | BKS_BIT(cpu->return_slot));
    for (unsigned slot = 0; slot < cpu->general_count; slot++) {
        if (layout->saved & BKS_BIT(slot))
            bks_row_set(row, slot,
                        bks_rule_of(BKS_RULE_AT_REGISTER, layout->base, layout->offsets[slot]));
        else if ((layout->kept & BKS_BIT(slot)) && slot != cpu->sp)
            bks_row_set(row, slot, bks_rule_of(BKS_RULE_SAME, 0, 0));
    }
    if ((layout->saved | layout->kept) & BKS_BIT(cpu->pc))
        row->return_slot = cpu->pc;
    if (layout->outermost)
        row->flags = BKS_ROW_OUTERMOST;
    else
        row->flags = layout->interrupted ? BKS_ROW_SIGNAL : BKS_ROW_SIGNED;
    if (layout->guessed)
        row->flags |= BKS_ROW_DOUBTED;
}

bks_status bks_described_row(const bks_query *query, bks_row *row) {
    bks_frame_layout layout;
    BKS_TRY(bks_target_describe_frame(query->target, query->walker->thread,
                                      (const bks_cursor *)query->walker, &layout));
    if (layout.base >= query->target->cpu->general_count)
        return BKS_ERROR_NOT_FOUND;
    make_row(query, &layout, row);
    return BKS_OK;
}
