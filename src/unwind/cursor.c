/* Starting a cursor, and reading and writing its frame. */
#include "unwind/walker.h"

enum { KNOWN_FLAGS = BKS_WALK_GUESS | BKS_WALK_RETURN_ADDRESS | BKS_WALK_CHECK_PAGES };

void bks_walker_init(bks_walker *walker, bks_target *target, uint32_t flags) {
    *walker = (bks_walker){.target = target,
                           .flags = (uint8_t)flags,
                           .has_unknown_flags = flags & ~(uint32_t)KNOWN_FLAGS,
                           .at_return_address = flags & BKS_WALK_RETURN_ADDRESS};
    if (target->is_self)
        bks_stamps_init(&walker->stamps);
}

static bks_status refuse(bks_walker *walker, bks_status status, const char *why) {
    walker->stop = BKS_STOP_NO_REGISTERS;
    return bks_fault_set(&walker->fault, status, why, 0);
}

bks_status bks_walker_start(bks_walker *walker) {
    if (walker->has_unknown_flags)
        return refuse(walker, BKS_ERROR_UNSUPPORTED, "the walk was started with unknown flags");
    const bks_cpu *cpu = walker->target->cpu;
    bks_frame_state *frame = &walker->frame;
    if (bks_walker_get(walker, frame, cpu->pc, &frame->pc, &walker->fault) == BKS_OK &&
        bks_walker_get(walker, frame, cpu->sp, &frame->sp, &walker->fault) == BKS_OK)
        return BKS_OK;
    return refuse(walker, BKS_ERROR_UNAVAILABLE, "the thread's PC or SP is not known");
}

bks_status bks_cursor_init(bks_cursor *cursor, bks_target *target, const bks_registers *registers,
                           uint32_t flags) {
    bks_walker *walker = bks_walker_of(cursor);
    bks_walker_init(walker, target, flags);
    walker->frame.known = registers->known & (BKS_BIT(target->cpu->general_count) - 1);
    for (uint64_t left = walker->frame.known; left; left &= left - 1)
        walker->frame.words[bks_lowest_bit(left)] = registers->value[bks_lowest_bit(left)];
    return bks_walker_start(walker);
}

bks_status bks_cursor_init_thread(bks_cursor *cursor, bks_target *target, const bks_thread *thread,
                                  uint32_t flags) {
    if (thread->flags & BKS_THREAD_RETURN_ADDRESS)
        flags |= BKS_WALK_RETURN_ADDRESS;
    bks_status status = bks_cursor_init(cursor, target, &thread->registers, flags);
    bks_walker_of(cursor)->thread = thread->handle;
    return status;
}

bks_target *bks_cursor_target(const bks_cursor *cursor) {
    return bks_const_walker_of(cursor)->target;
}

uint64_t bks_cursor_pc(const bks_cursor *cursor) { return bks_const_walker_of(cursor)->frame.pc; }
uint64_t bks_cursor_sp(const bks_cursor *cursor) { return bks_const_walker_of(cursor)->frame.sp; }
bool bks_cursor_guessed(const bks_cursor *cursor) { return bks_const_walker_of(cursor)->guessed; }

bool bks_cursor_at_return_address(const bks_cursor *cursor) {
    return bks_const_walker_of(cursor)->at_return_address;
}

bks_method bks_cursor_method(const bks_cursor *cursor) {
    return (bks_method)bks_const_walker_of(cursor)->method;
}

bks_stop bks_cursor_stop(const bks_cursor *cursor, const char **detail, uint64_t *address) {
    const bks_walker *walker = bks_const_walker_of(cursor);
    bool stopped = walker->stop != BKS_STOP_NONE;
    if (detail)
        *detail = stopped && walker->fault.what ? walker->fault.what : "";
    if (address)
        *address = stopped ? walker->fault.where : 0;
    return (bks_stop)walker->stop;
}

bool bks_cursor_outer_frame(const bks_cursor *cursor, uint64_t *pc, uint64_t *sp) {
    const bks_walker *walker = bks_const_walker_of(cursor);
    *pc = walker->outer_pc;
    *sp = walker->outer_sp;
    return walker->has_outer_frame;
}

static unsigned slot_of(const bks_walker *walker, int number) {
    const bks_cpu *cpu = walker->target->cpu;
    switch (number) {
    case BKS_REGISTER_PC:
        return cpu->pc;
    case BKS_REGISTER_SP:
        return cpu->sp;
    case BKS_REGISTER_FP:
        return cpu->fp;
    default:
        return bks_cpu_slot(cpu, (uint64_t)number);
    }
}

bks_status bks_cursor_get(const bks_cursor *cursor, int number, uint64_t *value) {
    const bks_walker *walker = bks_const_walker_of(cursor);
    unsigned slot = slot_of(walker, number);
    /* The word of the PC may hold a signature or a return hook. */
    if (slot == walker->target->cpu->pc && walker->stop != BKS_STOP_NO_REGISTERS) {
        *value = walker->frame.pc;
        return BKS_OK;
    }
    bks_fault ignored;
    return bks_walker_get(walker, &walker->frame, slot, value, &ignored);
}

bks_status bks_cursor_location(const bks_cursor *cursor, int number, uint64_t *address) {
    const bks_walker *walker = bks_const_walker_of(cursor);
    unsigned slot = slot_of(walker, number);
    if (slot == BKS_NO_SLOT || !(walker->frame.known & BKS_BIT(slot)))
        return BKS_ERROR_UNAVAILABLE;
    if (!(walker->frame.saved & BKS_BIT(slot)))
        return BKS_ERROR_NOT_FOUND;
    *address = walker->frame.words[slot];
    return BKS_OK;
}

static bks_status write_saved(const bks_walker *walker, unsigned slot, uint64_t word) {
    bks_target *target = walker->target;
    if (slot == target->cpu->pc && walker->at_return_address && target->cpu->signs_returns)
        BKS_TRY(bks_walker_sign_return(walker, &word));
    return bks_target_write(target, walker->frame.words[slot], &word, sizeof word);
}

bks_status bks_cursor_set(bks_cursor *cursor, int number, uint64_t value) {
    bks_walker *walker = bks_walker_of(cursor);
    const bks_target *target = walker->target;
    unsigned slot = slot_of(walker, number);
    if (slot == BKS_NO_SLOT)
        return BKS_ERROR_ARGUMENT;
    if (walker->frame.saved & BKS_BIT(slot))
        BKS_TRY(write_saved(walker, slot, value));
    else
        bks_frame_set_value(&walker->frame, slot, value);
    if (slot == target->cpu->pc)
        walker->frame.pc = value;
    if (slot == target->cpu->sp)
        walker->frame.sp = value;
    return BKS_OK;
}
