#include <backstair/roots.h>

#include "unwind/walker.h"

void bks_roots_relocate(const bks_root_frame *frame, bks_mover move, void *context) {
    for (const bks_root *root = frame->roots; root < frame->roots + frame->root_count; root++) {
        if (!root->base || !root->base_slot)
            continue;
        void *moved = move(context, root->base);
        *root->base_slot = moved;
        if (root->derived_slot)
            *root->derived_slot = bks_pointer(bks_address(moved) + bks_address(root->derived) -
                                              bks_address(root->base));
    }
}

typedef struct mover {
    bks_mover move;
    void *context;
    const bks_site *refused;
} mover;

static bks_status move_frame(void *context, const bks_root_frame *frame) {
    mover *m = context;
    if (frame->object_count) {
        m->refused = frame->site;
        return BKS_ERROR_UNSUPPORTED;
    }
    bks_roots_relocate(frame, m->move, m->context);
    return BKS_OK;
}

bks_status bks_roots_move(const bks_cursor *start, const void *limit, bks_mover move, void *context,
                          bks_error *error) {
    mover m = {move, context, NULL};
    bks_status status = bks_roots_scan(start, limit, move_frame, &m, error);
    if (!m.refused)
        return status;
    return bks_fail(error, status,
                    "the statepoint at 0x%" PRIx64 " lists allocas, whose layout only a visitor of "
                    "bks_roots_scan() can know",
                    m.refused->address);
}

bks_status bks_cursor_init_saved(bks_cursor *cursor, const void *pc, const void *sp,
                                 const bks_saved_register *saved, size_t count) {
    bks_walker *walker = bks_walker_of(cursor);
    bks_walker_init(walker, bks_target_self(), BKS_WALK_RETURN_ADDRESS);
    const bks_cpu *cpu = walker->target->cpu;
    for (size_t i = 0; i < count; i++) {
        unsigned slot = saved[i].number == BKS_REGISTER_FP
                            ? cpu->fp
                            : bks_cpu_slot(cpu, (uint64_t)saved[i].number);
        if (slot == BKS_NO_SLOT || !saved[i].place)
            return BKS_ERROR_ARGUMENT;
        bks_frame_set_address(&walker->frame, slot, bks_address(saved[i].place));
    }
    bks_frame_set_value(&walker->frame, cpu->pc, bks_address(pc));
    bks_frame_set_value(&walker->frame, cpu->sp, bks_address(sp));
    return bks_walker_start(walker);
}
