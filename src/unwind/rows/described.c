/* Rows from a bks_frame_layout-> */
#include "unwind/rows/known_code.h"

static void make_row(const bks_query *query, const bks_frame_layout *layout, bks_row *row) {
    const bks_cpu *cpu = query->target->cpu;
    bks_row_init(row, cpu, query->pc);
    row->cfa = bks_rule_of(BKS_RULE_REGISTER, layout->base, layout->sp_offset);
    for (uint64_t left = cpu->preserved | BKS_BIT(cpu->return_slot); left; left &= left - 1)
        bks_row_set(row, bks_lowest_bit(left), bks_rule_of(BKS_RULE_UNDEFINED, 0, 0));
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

/* So that a frame that does keep a frame pointer is reported as such. */
static void count_from_frame_pointer(const bks_cpu *cpu, const bks_code_place *place,
                                     bks_frame_layout *layout) {
    int32_t distance = layout->offsets[cpu->return_slot] - (int32_t)sizeof(uint64_t);
    if (!(layout->saved & BKS_BIT(cpu->fp)) || place->fp != place->sp + (uint64_t)distance)
        return;
    layout->base = cpu->fp;
    layout->sp_offset -= distance;
    for (size_t i = 0; i < BKS_COUNT(layout->offsets); i++)
        layout->offsets[i] -= distance;
}

bks_status bks_followed_row(const bks_query *query, bks_row *row) {
    bks_target *target = query->target;
    const bks_walker *walker = query->walker;
    /* A JIT's code need not keep to the ABI, and holds data among its instructions. */
    if (!target->cpu->follow_to_return || !query->module ||
        (query->module->flags & BKS_MODULE_JIT) || bks_at_wild_call(query))
        return BKS_ERROR_NOT_FOUND;
    bks_code_place place = {query->pc, walker->frame.sp, 0, query->is_return_address};
    if (bks_cursor_get((const bks_cursor *)walker, BKS_REGISTER_FP, &place.fp) != BKS_OK)
        place.fp = 0;
    bks_frame_layout layout = {0};
    if (!target->cpu->follow_to_return(&target->memory, &place, &layout))
        return BKS_ERROR_NOT_FOUND;
    count_from_frame_pointer(target->cpu, &place, &layout);
    make_row(query, &layout, row);
    return bks_follows_call(target, bks_peek_caller(walker, row)) ? BKS_OK : BKS_ERROR_NOT_FOUND;
}
