/* One step of a walk: choose a row, evaluate it, and check that the result can be a frame. */
#include "unwind/effort.h"
#include "unwind/guess_cache.h"
#include "unwind/kept_rule.h"
#include "unwind/resolve.h"
#include "unwind/rows/chain.h"

static bks_status stop(bks_walker *walker, bks_stop reason, bks_status status, const char *what,
                       uint64_t where) {
    walker->stop = (uint8_t)reason;
    return bks_fault_set(&walker->fault, status, what, where);
}

static bks_stop stop_for(bks_status status) {
    switch (status) {
    case BKS_ERROR_UNMAPPED:
        return BKS_STOP_UNMAPPED;
    case BKS_ERROR_NOT_IN_DUMP:
        return BKS_STOP_NOT_IN_DUMP;
    case BKS_ERROR_UNAVAILABLE:
        return BKS_STOP_UNKNOWN_REGISTER;
    case BKS_ERROR_MISSING_FILE:
        return BKS_STOP_MISSING_IMAGE;
    case BKS_ERROR_MISMATCH:
        return BKS_STOP_WRONG_IMAGE;
    case BKS_ERROR_NO_MEMORY:
        return BKS_STOP_NO_MEMORY;
    default:
        return BKS_STOP_BAD_TABLE;
    }
}

static bks_status stop_at_missing_page(bks_walker *walker, const bks_target *explainer) {
    uint64_t address = 0;
    bks_stop reason = explainer->accessors.why_missing(explainer->context, &address);
    const char *what;
    switch (reason) {
    case BKS_STOP_SWAPPED_OUT:
        what = "the page is swapped out";
        break;
    case BKS_STOP_NEVER_READ:
        what = "the page was never read in from its file, or has been dropped since";
        break;
    default:
        reason = BKS_STOP_NOT_IN_DUMP;
        what = "the page was filtered out of the dump, or cut off";
    }
    return stop(walker, reason, BKS_ERROR_NOT_IN_DUMP, what, address);
}

/* Stops for the fault that a row source or the evaluator left in the walker. */
static bks_status stop_at_fault(bks_walker *walker, bks_status status) {
    if (status == BKS_ERROR_NOT_IN_DUMP && bks_target_explainer(walker->target))
        return stop_at_missing_page(walker, bks_target_explainer(walker->target));
    walker->stop = (uint8_t)stop_for(status);
    return status;
}

/* `found` needs neither its thread nor its PC. */
static bks_status fix_return(bks_walker *walker, bks_return found, uint64_t *pc, uint64_t *states) {
    found.thread = walker->thread;
    found.pc = *pc;
    bks_status status = bks_target_fix_return(walker->target, &found, states);
    if (status == BKS_END) {
        walker->has_outer_frame = found.pc || found.sp;
        walker->outer_pc = found.pc;
        walker->outer_sp = found.sp;
        return stop(walker, BKS_STOP_END_OF_STACK, BKS_END, "the caller lies outside the target",
                    found.pc);
    }
    if (status != BKS_OK)
        return stop(walker,
                    status == BKS_ERROR_NOT_IN_DUMP ? BKS_STOP_NOT_IN_DUMP : BKS_STOP_BAD_STACK,
                    status, "a hooked return address cannot be recovered", *pc);
    *pc = found.pc;
    return BKS_OK;
}

BKS_NOINLINE static bks_status follow(bks_walker *walker, const bks_resolved *chosen) {
    const bks_row *row = &chosen->row;
    if (row->flags & BKS_ROW_OUTERMOST)
        return stop(walker, BKS_STOP_END_OF_STACK, BKS_END, "the outermost frame",
                    walker->frame.pc);
    bks_frame_state caller;
    bks_status status = bks_evaluate_row(walker, row, &caller, &walker->fault);
    if (status != BKS_OK)
        return stop_at_fault(walker, status);
    if (row->flags & BKS_ROW_SIGNED)
        caller.pc = bks_strip_signature(walker->target, caller.pc);
    if (chosen->is_guess && !walker->target->cpu->record_ends_frame &&
        chosen->method == BKS_METHOD_FRAME_POINTER && row->cfa.source == walker->target->cpu->fp)
        bks_correct_guessed_sp(walker, &caller);

    bool interrupted = row->flags & BKS_ROW_SIGNAL;
    uint64_t fix_states[BKS_MAX_LAYERS];
    memcpy(fix_states, walker->fix_states, sizeof fix_states);
    unsigned slot = walker->target->cpu->pc;
    BKS_TRY(fix_return(walker,
                       (bks_return){.sp = caller.sp,
                                    .slot = caller.saved & BKS_BIT(slot) ? caller.words[slot] : 0,
                                    .interrupted = interrupted},
                       &caller.pc, fix_states));
    if (!caller.pc && !interrupted) {
        bool ends = row->flags & BKS_ROW_ZERO_ENDS;
        return stop(walker, ends ? BKS_STOP_END_OF_STACK : BKS_STOP_NULL_RETURN,
                    ends ? BKS_END : BKS_ERROR_MALFORMED, "the return address is zero", caller.sp);
    }
    status = bks_check_progress(walker, chosen, &caller);
    if (status != BKS_OK) {
        walker->stop = BKS_STOP_BAD_STACK;
        return status;
    }

    if (chosen->is_guess && walker->target->is_self)
        bks_remember_guess(walker, chosen, &caller);

    walker->callee = bks_walker_address(walker);
    walker->frame = caller;
    memcpy(walker->fix_states, fix_states, sizeof fix_states);
    walker->at_return_address = !(row->flags & (BKS_ROW_SIGNAL | BKS_ROW_TO_ENTRY));
    walker->method = (uint8_t)chosen->method;
    walker->guessed |= chosen->is_guess;
    walker->stop = BKS_STOP_NONE;
    return BKS_OK;
}

bks_status bks_walker_step_uncached(bks_walker *walker) {
    if (walker->stop == BKS_STOP_NO_REGISTERS)
        return BKS_ERROR_UNAVAILABLE;
    bks_effort_allow_step(walker->target);
    bks_resolved chosen;
    bool in_module;
    bks_pin pin;
    bks_status status = bks_resolve_frame(walker, &chosen, &in_module, &pin);
    if (status == BKS_OK)
        status = follow(walker, &chosen);
    else if (status == BKS_ERROR_NOT_FOUND)
        walker->stop = in_module ? BKS_STOP_NO_TABLE : BKS_STOP_NO_MODULE;
    else
        stop_at_fault(walker, status);
    bks_registry_unpin(pin);
    return status;
}

BKS_NOINLINE static bks_status step_in_other(bks_walker *walker) {
    bks_kept_step step;
    if (!bks_plan_kept_step(walker, &step))
        return bks_walker_step_uncached(walker);
    uint64_t fix_states[BKS_MAX_LAYERS];
    memcpy(fix_states, walker->fix_states, sizeof fix_states);
    BKS_TRY(
        fix_return(walker, (bks_return){.sp = step.sp, .slot = step.slot}, &step.pc, fix_states));
    if (!step.pc)
        return bks_walker_step_uncached(walker);
    memcpy(walker->fix_states, fix_states, sizeof fix_states);
    bks_walker_move_by_rule(walker, step.rule, step.sp, step.pc);
    bks_effort_allow_step(walker->target);
    return BKS_OK;
}

bks_status bks_cursor_step(bks_cursor *cursor) {
    bks_walker *walker = bks_walker_of(cursor);
    if (!walker->target->is_self)
        return step_in_other(walker);
    if (bks_walker_step_cached(walker) ||
        ((walker->flags & BKS_WALK_GUESS) && bks_walker_step_by_guess(walker)))
        return BKS_OK;
    return bks_walker_step_uncached(walker);
}
