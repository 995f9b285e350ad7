/* From a frame's steps to an FDE. */
#include "jit/frame.h"

enum { WORD = 8 };

static void apply(const bks_cpu *cpu, const bks_frame_op *op, bks_row *row) {
    const bks_frame_state *state = &op->after;
    if (state->pointer == BKS_NO_FRAME_POINTER)
        row->cfa = bks_rule_of(BKS_RULE_REGISTER, cpu->sp, state->depth);
    else
        row->cfa = bks_rule_of(BKS_RULE_REGISTER, (unsigned)state->pointer, state->pointer_depth);
    row->flags = state->is_signed ? BKS_ROW_SIGNED : 0;
    unsigned slot = bks_cpu_slot(cpu, (uint64_t)op->step.reg);
    if (slot == BKS_NO_SLOT)
        return;
    int32_t offset = -(op->saved_depth & -WORD);
    switch (op->step.operation) {
    case BKS_FRAME_PUSH:
    case BKS_FRAME_SAVE:
        if (op->saved_depth)
            bks_row_save_at_cfa(row, slot, offset);
        break;
    case BKS_FRAME_POP:
    case BKS_FRAME_RESTORE:
        if (op->saved_depth)
            row->ruled &= ~BKS_BIT(slot);
        break;
    case BKS_FRAME_MOVE_RETURN:
        if (op->saved_depth)
            bks_row_save_at_cfa(row, cpu->return_slot, offset);
        else if (slot != cpu->return_slot)
            bks_row_set(row, cpu->return_slot, bks_rule_of(BKS_RULE_REGISTER, slot, 0));
        else
            row->ruled &= ~BKS_BIT(slot);
        break;
    default:
        break;
    }
}

void bks_frame_write_fde(const bks_frame *frame, uint64_t start, uint32_t size,
                         bks_eh_writer *writer) {
    bks_fde fde = {.cie.personality = frame->personality,
                   .start = start,
                   .end = start + size,
                   .lsda = frame->language_data};
    bks_row_writer rows;
    bks_eh_begin_rows(&rows, writer, frame->cpu, &fde);
    bks_row row, body;
    bks_row_init_at_entry(&row, frame->cpu, start);
    const bks_frame_op *end = frame->ops + frame->count;
    for (const bks_frame_op *op = frame->ops; op < end && bks_frame_offset(op, size) < size; op++) {
        if (op->step.operation == BKS_FRAME_EPILOGUE)
            body = row;
        if (op->step.operation == BKS_FRAME_EXIT)
            row = body;
        apply(frame->cpu, op, &row);
        row.start = start + bks_frame_offset(op, size);
        if (op + 1 == end || bks_frame_offset(op + 1, size) != bks_frame_offset(op, size))
            bks_eh_write_row(&rows, &row);
    }
    bks_eh_end_fde(writer);
}
