/* One step of a walk: choose a row, evaluate it, and check that the result can be a frame. */
#include "unwind/described.h"
#include "unwind/effort.h"
#include "unwind/fallback.h"
#include "unwind/tables.h"

/* Signals, interrupts and fibers move to another stack, which may lie lower. */
enum { MAX_STACK_SWITCHES = 64 };

typedef struct choice {
    bks_row row;
    bks_method method;
    bool is_guess;
    bool in_region;
    bks_pin pin; /* keeps the row's expressions alive */
} choice;

static bks_status stop(bks_walker *walker, bks_stop reason, bks_status status, const char *what,
                       uint64_t where) {
    walker->stop = (uint8_t)reason;
    return bks_fault_set(&walker->fault, status, what, where);
}

/* Stops for the fault that a decoder or the evaluator left in the walker. */
static bks_status stop_at_fault(bks_walker *walker, bks_status status) {
    walker->stop = status == BKS_ERROR_UNMAPPED       ? BKS_STOP_UNMAPPED
                   : status == BKS_ERROR_NOT_IN_DUMP  ? BKS_STOP_NOT_IN_DUMP
                   : status == BKS_ERROR_UNAVAILABLE  ? BKS_STOP_UNKNOWN_REGISTER
                   : status == BKS_ERROR_MISSING_FILE ? BKS_STOP_MISSING_IMAGE
                   : status == BKS_ERROR_NO_MEMORY    ? BKS_STOP_NO_MEMORY
                   : status == BKS_ERROR_MISMATCH     ? BKS_STOP_WRONG_IMAGE
                                                      : BKS_STOP_BAD_TABLE;
    return status;
}

typedef struct surroundings {
    bool in_module, keeps_frame_pointers;
    bks_status file_status;
} surroundings;

/* Out of line, so that the module is off the stack while the row is evaluated. */
BKS_NOINLINE static bks_status choose_from_tables(bks_walker *walker, choice *chosen,
                                                  surroundings *around) {
    uint64_t pc = walker->frame.pc;
    bks_module module;
    bks_status status = bks_target_pin_module(walker->target, pc - walker->at_return_address,
                                              &module, &chosen->pin);
    if (status != BKS_OK)
        return bks_fault_set(&walker->fault, status, "the list of modules cannot be read", pc);
    chosen->in_region = chosen->pin != NULL;
    *around = (surroundings){true, module.flags & BKS_MODULE_FRAME_POINTERS, module.file_status};
    status = bks_module_find_row(walker->target, &module, pc, walker->at_return_address,
                                 &chosen->row, &chosen->method, &walker->fault);
    bool unreadable = status == BKS_ERROR_NOT_IN_DUMP || status == BKS_ERROR_UNMAPPED;
    return unreadable && module.file_status != BKS_OK ? BKS_ERROR_NOT_FOUND : status;
}

static bool choose_guess(const bks_walker *walker, const surroundings *around, choice *chosen) {
    /* Win64 code uses its frame register in other ways, so there is no chain to follow. */
    bool has_chain = !walker->target->accessors.windows;
    bool is_wild = bks_at_wild_call(walker, around->in_module);
    chosen->is_guess = true;
    chosen->method = BKS_METHOD_FRAME_POINTER;
    if (!is_wild && has_chain && bks_frame_pointer_row(walker, false, &chosen->row))
        return true;
    chosen->method = BKS_METHOD_LEAF;
    return bks_wild_call_row(walker, &chosen->row);
}

static bks_status choose_without_tables(bks_walker *walker, const surroundings *around,
                                        choice *chosen) {
    uint64_t pc = walker->frame.pc;
    if (walker->target->accessors.describe_frame &&
        bks_described_row(walker, &chosen->row, &chosen->method, &chosen->is_guess))
        return BKS_OK;
    chosen->method = BKS_METHOD_FRAME_POINTER;
    if (around->keeps_frame_pointers && bks_frame_pointer_row(walker, true, &chosen->row))
        return BKS_OK;
    chosen->method = BKS_METHOD_STUB;
    if (bks_stub_row(walker, &chosen->row))
        return BKS_OK;
    /* Such a module has tables, and probably no frame pointers: a guess would skip frames. */
    if (around->file_status != BKS_OK)
        return stop_at_fault(walker, bks_fault_set(&walker->fault, around->file_status,
                                                   "the module's own file is needed", pc));
    if ((walker->flags & BKS_WALK_GUESS) && choose_guess(walker, around, chosen))
        return BKS_OK;
    if (around->in_module)
        return stop(walker, BKS_STOP_NO_TABLE, BKS_ERROR_NOT_FOUND, "no unwind table covers the PC",
                    pc);
    return stop(walker, BKS_STOP_NO_MODULE, BKS_ERROR_NOT_FOUND,
                "the PC lies in no module or registered JIT region", pc);
}

static bks_status choose(bks_walker *walker, choice *chosen) {
    surroundings around = {0};
    bks_status status = choose_from_tables(walker, chosen, &around);
    if (status == BKS_ERROR_NOT_FOUND)
        return choose_without_tables(walker, &around, chosen);
    /* Older AArch64 vDSOs describe only the signal's frame record, which lacks the PC. */
    if (status == BKS_OK && (chosen->row.flags & BKS_ROW_SIGNAL) &&
        walker->target->cpu->arch == BKS_ARCH_AARCH64 && bks_at_sigreturn(walker) &&
        bks_stub_row(walker, &chosen->row))
        chosen->method = BKS_METHOD_STUB;
    return status == BKS_OK ? status : stop_at_fault(walker, status);
}

static bool on_same_stack(const bks_walker *walker, uint64_t sp) {
    const bks_target *target = walker->target;
    uint64_t low = 0;
    uint64_t high = 0;
    return target->accessors.stack_bounds &&
           target->accessors.stack_bounds(target->context, walker->thread, walker->frame.sp, &low,
                                          &high) == BKS_OK &&
           low <= sp && sp < high;
}

static bks_status check_progress(bks_walker *walker, const choice *chosen, uint64_t sp) {
    const bks_row *row = &chosen->row;
    /* An interrupted leaf may have no frame. Its caller is at a return address, and must rise. */
    if (sp > walker->frame.sp ||
        (sp == walker->frame.sp && !walker->at_return_address && !(row->flags & BKS_ROW_SIGNAL)))
        return BKS_OK;
    unsigned sp_slot = walker->target->cpu->sp;
    bool can_switch = bks_row_has(row, sp_slot) || row->cfa.kind != BKS_RULE_REGISTER ||
                      row->cfa.source != sp_slot;
    /* An alternate signal stack may be an array on the main one. */
    bool is_signal = row->flags & BKS_ROW_SIGNAL;
    if (!can_switch || chosen->is_guess || sp == walker->frame.sp ||
        (!is_signal && on_same_stack(walker, sp)))
        return stop(walker, BKS_STOP_BAD_STACK, BKS_ERROR_MALFORMED,
                    "the caller's frame does not lie above its callee's", sp);
    if (walker->stack_switches == MAX_STACK_SWITCHES)
        return stop(walker, BKS_STOP_BAD_STACK, BKS_ERROR_LIMIT,
                    "the walk changed stacks over 64 times", sp);
    walker->stack_switches++;
    return BKS_OK;
}

static bks_status fix_return(bks_walker *walker, bool interrupted, bks_frame_state *caller,
                             uint64_t *state) {
    const bks_target *target = walker->target;
    if (!target->accessors.fix_return)
        return BKS_OK;
    unsigned slot = target->cpu->pc;
    bool is_saved = caller->saved & BKS_BIT(slot);
    bks_return found = {walker->thread, caller->pc, caller->sp, is_saved ? caller->words[slot] : 0,
                        *state,         interrupted};
    bks_status status = target->accessors.fix_return(target->context, &found);
    if (status == BKS_END) {
        walker->has_outer_frame = true;
        walker->outer_pc = found.pc;
        walker->outer_sp = found.sp;
        return stop(walker, BKS_STOP_END_OF_STACK, BKS_END, "the caller lies outside the target",
                    found.pc);
    }
    if (status != BKS_OK)
        return stop(walker,
                    status == BKS_ERROR_NOT_IN_DUMP ? BKS_STOP_NOT_IN_DUMP : BKS_STOP_BAD_STACK,
                    status, "a hooked return address cannot be recovered", caller->pc);
    caller->pc = found.pc;
    *state = found.state;
    return BKS_OK;
}

BKS_NOINLINE static bks_status follow(bks_walker *walker, const choice *chosen) {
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
    if (chosen->is_guess && walker->target->cpu->arch == BKS_ARCH_AARCH64 &&
        chosen->method == BKS_METHOD_FRAME_POINTER && row->cfa.source == BKS_ARM_FP)
        bks_correct_guessed_sp(walker, &caller);

    bool interrupted = row->flags & BKS_ROW_SIGNAL;
    uint64_t fix_state = walker->fix_state;
    BKS_TRY(fix_return(walker, interrupted, &caller, &fix_state));
    if (!caller.pc && !interrupted) {
        bool ends = row->flags & BKS_ROW_ZERO_ENDS;
        return stop(walker, ends ? BKS_STOP_END_OF_STACK : BKS_STOP_NULL_RETURN,
                    ends ? BKS_END : BKS_ERROR_MALFORMED, "the return address is zero", caller.sp);
    }
    BKS_TRY(check_progress(walker, chosen, caller.sp));

    walker->callee = walker->frame.pc - walker->at_return_address;
    walker->frame = caller;
    walker->fix_state = fix_state;
    walker->at_return_address = !interrupted;
    walker->method = (uint8_t)chosen->method;
    walker->guessed |= chosen->is_guess;
    walker->stop = BKS_STOP_NONE;
    return BKS_OK;
}

/* Code without a table may gain one, and a guess may be wrong, so neither is kept. */
static void remember(bks_walker *walker, const choice *chosen) {
    bool promised = chosen->in_region && chosen->method == BKS_METHOD_FRAME_POINTER;
    bool is_sigreturn = (chosen->row.flags & BKS_ROW_SIGNAL) && bks_at_sigreturn(walker);
    if (chosen->is_guess || !(chosen->method == BKS_METHOD_DWARF ||
                              chosen->method == BKS_METHOD_WIN64 || promised || is_sigreturn))
        return;
    bks_cached_rule rule = is_sigreturn ? BKS_CACHED_SIGRETURN | BKS_CACHED_SPECIAL
                                        : bks_compress_row(&chosen->row, chosen->method);
    uint64_t pc = walker->frame.pc;
    bks_cache_entry entry = {walker->stamps.of[BKS_OWNER_JIT], rule};
    if (rule && !(pc & BKS_BIT(63)) &&
        (chosen->in_region ||
         bks_stamp_of_image(&walker->stamps, pc - walker->at_return_address, &entry.stamp)))
        bks_cache_store(&walker->stamps, bks_cache_key(pc, walker->at_return_address), entry);
}

bks_status bks_walker_step_uncached(bks_walker *walker) {
    if (walker->stop == BKS_STOP_NO_REGISTERS)
        return BKS_ERROR_UNAVAILABLE;
    bks_effort_allow_step(walker->target);
    choice chosen;
    chosen.is_guess = chosen.in_region = false;
    bks_status status = choose(walker, &chosen);
    if (status == BKS_OK && walker->target->is_self)
        remember(walker, &chosen);
    if (status == BKS_OK)
        status = follow(walker, &chosen);
    bks_registry_unpin(chosen.pin);
    return status;
}

bks_status bks_cursor_step(bks_cursor *cursor) {
    bks_walker *walker = bks_walker_of(cursor);
    if (walker->target->is_self && bks_walker_step_cached(walker))
        return BKS_OK;
    return bks_walker_step_uncached(walker);
}
