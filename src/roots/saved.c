/* Starting a cursor at a suspended fiber. Signal-safe. */
#include <backstair/roots.h>

#include "self/self.h"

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
    BKS_TRY(bks_walker_start(walker));
    bks_walker_notice_entry(walker);
    return BKS_OK;
}
