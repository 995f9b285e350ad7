#include "unwind/progress.h"

#include "base/hash.h"
#include "unwind/resolve.h"

enum { MAX_STACK_SWITCHES = 64, MAX_LEVEL_STEPS = 4096 };

static bks_status refuse(bks_walker *walker, uint64_t sp) {
    return bks_fault_set(&walker->fault, BKS_ERROR_MALFORMED,
                         "the caller's frame does not lie above its callee's", sp);
}

/* Of what the next step can depend on. */
static uint32_t hash_of(const bks_walker *walker, const bks_frame_state *frame) {
    uint64_t hash = frame->pc * BKS_HASH_FACTOR;
    for (uint64_t left = frame->known & walker->target->cpu->preserved; left; left &= left - 1) {
        uint64_t value;
        bks_fault ignored;
        if (bks_walker_get(walker, frame, bks_lowest_bit(left), &value, &ignored) == BKS_OK)
            hash = (hash ^ hash >> 32 ^ value) * BKS_HASH_FACTOR;
    }
    return (uint32_t)(hash >> 32);
}

/* A loop comes back to the marked frame, once the mark is moved seldom enough (Brent's method). */
static bks_status stay_level(bks_walker *walker, const bks_frame_state *caller) {
    bks_progress *progress = &walker->progress;
    if (progress->level_sp != caller->sp || !progress->level_steps) {
        progress->level_sp = caller->sp;
        progress->level_steps = 0;
        progress->mark = hash_of(walker, &walker->frame);
    }
    uint32_t hash = hash_of(walker, caller);
    if (hash == progress->mark)
        return refuse(walker, caller->sp);
    if (progress->level_steps == MAX_LEVEL_STEPS)
        return bks_fault_set(&walker->fault, BKS_ERROR_LIMIT,
                             "over 4096 frames have the same stack pointer", caller->sp);
    progress->level_steps++;
    if (!(progress->level_steps & (progress->level_steps - 1)))
        progress->mark = hash;
    return BKS_OK;
}

static bool on_same_stack(const bks_walker *walker, uint64_t sp) {
    uint64_t low;
    uint64_t high;
    return bks_target_stack_bounds(walker->target, walker->thread, walker->frame.sp, &low, &high) ==
               BKS_OK &&
           low <= sp && sp < high;
}

static bks_status switch_stacks(bks_walker *walker, const bks_row *row, uint64_t sp) {
    unsigned sp_slot = walker->target->cpu->sp;
    bool can_switch = bks_row_has(row, sp_slot) || !bks_row_counts_from(row, sp_slot);
    /* An alternate signal stack may be an array on the main one. */
    bool may_share = row->flags & (BKS_ROW_SIGNAL | BKS_ROW_SHARED_MAPPING);
    if (!can_switch || (!may_share && on_same_stack(walker, sp)))
        return refuse(walker, sp);
    if (walker->progress.stack_switches == MAX_STACK_SWITCHES)
        return bks_fault_set(&walker->fault, BKS_ERROR_LIMIT,
                             "the walk changed stacks over 64 times", sp);
    walker->progress.stack_switches++;
    return BKS_OK;
}

/* Stray bytes can read as code that raises the SP and returns through a register. */
static bool reuses_return_address(const bks_walker *walker, const bks_frame_state *caller) {
    const bks_frame_state *frame = &walker->frame;
    unsigned pc = walker->target->cpu->pc;
    return walker->at_return_address && caller->pc == frame->pc &&
           caller->words[pc] == frame->words[pc];
}

bks_status bks_check_progress(bks_walker *walker, const bks_resolved *chosen,
                              const bks_frame_state *caller) {
    uint64_t sp = walker->frame.sp;
    bool is_signal = chosen->row.flags & BKS_ROW_SIGNAL;
    if (chosen->is_guess && reuses_return_address(walker, caller))
        return bks_fault_set(&walker->fault, BKS_ERROR_MALFORMED,
                             "a guess gives two frames one return address", caller->pc);
    /* An interrupted leaf may have no frame, and its caller is at a return address. */
    if (caller->sp > sp || (caller->sp == sp && !walker->at_return_address && !is_signal))
        return BKS_OK;
    if (caller->sp == sp && chosen->is_guess && caller->pc == walker->frame.pc)
        return refuse(walker, sp);
    if (caller->sp == sp)
        return chosen->row.flags & BKS_ROW_SECOND_STACK ? BKS_OK : stay_level(walker, caller);
    return switch_stacks(walker, &chosen->row, caller->sp);
}
