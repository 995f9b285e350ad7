/* Frames of calls that have ended unwind as well as any, until they come to a word that has been
 * used again. That is no return address, or it follows a call to some other function. Live frames
 * go on to the end of the stack, or into the next missing image. */
#include "unwind/rows/crossing/trial.h"

#include "os/search.h"
#include "unwind/effort.h"
#include "unwind/resolve.h"
#include "unwind/rows/chain.h"
#include "unwind/rows/crossing/calls.h"
#include "unwind/rows/crossing/clues_win64.h"
#include "unwind/rows/evidence.h"
#include "unwind/rows/known_code.h"

enum {
    WORD = 8,
    /* So many callers that are proved outweigh whatever follows, such as a buffer's overrun. */
    ENOUGH_PROOFS = 6,
    /* A dump that lists only modules cannot tell a JIT's code from the heap. */
    PROOFS_FOR_JIT = 2,
    HOME_SPACE = 32 /* where a Win64 callee may save registers, above its return address */
};

typedef struct trial {
    const bks_query *query;
    bks_row *row;
    bks_walker walker;
    unsigned proofs;
} trial;

static bool lacks_table(const bks_walker *walker) {
    return !walker->target->accessors.windows &&
           bks_piece_at(walker->target, bks_walker_address(walker)).kind == BKS_IN_NO_FUNCTION;
}

/* A step pays off some debt, and these must not. Code without a table is crossed as it will be in
 * the walk, but a search of the stack finds a caller for any frame, and so proves nothing. */
static bks_status step(bks_walker *walker) {
    BKS_TRY(bks_effort_spend(walker->target, BKS_EFFORT_ALLOWANCE + BKS_EFFORT_OF_GUESS,
                             walker->frame.pc, &walker->fault));
    walker->flags &= (uint8_t)~BKS_WALK_GUESS;
    if (!lacks_table(walker))
        return bks_walker_step_uncached(walker);
    bks_walker caller = *walker;
    caller.flags |= BKS_WALK_GUESS;
    bks_status status = bks_walker_step_uncached(&caller);
    if (status == BKS_END || (status == BKS_OK && caller.method != BKS_METHOD_SCAN)) {
        *walker = caller;
        return status;
    }
    bool has_fp = walker->frame.known & BKS_BIT(walker->target->cpu->fp);
    walker->stop = has_fp ? BKS_STOP_NO_TABLE : BKS_STOP_UNKNOWN_REGISTER;
    walker->fault.where = walker->target->cpu->fp;
    return BKS_ERROR_NOT_FOUND;
}

/* Where no table says which function the callee is, the code that leads to it does. */
static bks_reach judge_by_code(const bks_walker *callee, const bks_walker *caller) {
    bks_fault ignored;
    const bks_query query = {callee->target, callee->frame.pc, callee->at_return_address,
                             NULL,           callee,           &ignored};
    const bks_caller found = {caller->frame.pc, caller->frame.sp,
                              caller->frame.words[callee->target->cpu->pc]};
    bks_path path;
    bks_row row;
    switch (bks_examine(&query, found, &path, &row)) {
    case BKS_CONFIRMED:
        return BKS_DOES_REACH;
    case BKS_FOLLOWS_CALL:
        return BKS_MAY_REACH;
    default:
        return BKS_CANNOT_REACH;
    }
}

/* Code that is not at hand gets the benefit of the doubt. */
static bks_reach judge_step(const trial *t, const bks_walker *caller) {
    bks_target *target = caller->target;
    uint64_t callee = bks_walker_address(&t->walker);
    uint64_t address = bks_walker_address(caller);
    const bks_mapping *mapping = bks_space_mapping_at(target, address);
    if (mapping && (mapping->flags & BKS_MAPPING_NOT_CODE))
        return BKS_CANNOT_REACH;
    if (!caller->at_return_address)
        return BKS_MAY_REACH;
    const bks_piece piece = bks_piece_at(target, address);
    if (piece.kind == BKS_IN_FUNCTION || piece.kind == BKS_IN_NO_FUNCTION) {
        bks_reach reach = bks_call_reaches(target, caller->frame.pc, callee);
        return reach == BKS_MAY_REACH && lacks_table(&t->walker) ? judge_by_code(&t->walker, caller)
                                                                 : reach;
    }
    if (piece.kind == BKS_IN_NO_MODULE && !mapping && t->proofs < PROOFS_FOR_JIT)
        return BKS_CANNOT_REACH;
    bool is_in_headers = target->accessors.windows && address - piece.module < BKS_SMALLEST_PAGE;
    return !is_in_headers && bks_follows_call(target, caller->frame.pc) &&
                   bks_may_be_called_back(target, callee)
               ? BKS_MAY_REACH
               : BKS_CANNOT_REACH;
}

typedef struct choice {
    unsigned slot;
    uint64_t least; /* what its value is unless the frame has grown, or 0 */
    bks_reach reach;
    bks_rule rule;
    uint64_t value;
} choice;

/* A higher value that is as good is the frame pointer of a frame further out. */
static void try_value(const trial *t, bks_rule rule, uint64_t value, choice *best) {
    if (value % WORD || value < best->least ||
        value - t->walker.frame.sp > BKS_LARGEST_GUESSED_FRAME)
        return;
    bks_walker caller = t->walker;
    bks_frame_set_value(&caller.frame, best->slot, value);
    bks_reach reach = step(&caller) == BKS_OK ? judge_step(t, &caller) : BKS_CANNOT_REACH;
    if (reach > best->reach || (reach == BKS_DOES_REACH && value < best->value))
        *best = (choice){best->slot, best->least, reach, rule, value};
}

/* The missing image either saved the register in one of its frames, most likely an outer one, or
 * left it alone. */
static void try_skipped_values(const trial *t, choice *best) {
    const bks_walker *origin = t->query->walker;
    bks_target *target = origin->target;
    uint64_t value;
    bks_fault ignored;
    int32_t size = t->row->cfa.offset;
    for (int32_t at = (target->accessors.windows ? HOME_SPACE : 0) - WORD;
         at >= -size && bks_effort_spend(target, BKS_EFFORT_OF_SCANNED_WORD, 0, &ignored) == BKS_OK;
         at -= WORD)
        if (bks_walker_load(origin, origin->frame.sp + (uint64_t)(size + at), &value) == BKS_OK)
            try_value(t, bks_rule_of(BKS_RULE_AT_CFA, 0, at), value, best);
    if (bks_walker_get(origin, &origin->frame, best->slot, &value, &ignored) == BKS_OK)
        try_value(t, bks_rule_of(BKS_RULE_SAME, 0, 0), value, best);
}

/* A frame needs a register that was lost in the missing image. */
static bool recover_register(trial *t) {
    const bks_walker *origin = t->query->walker;
    const bks_cpu *cpu = origin->target->cpu;
    uint64_t slot = t->walker.fault.where;
    if (slot >= cpu->general_count || !(cpu->preserved & BKS_BIT(slot)) ||
        t->row->rules[slot].kind != BKS_RULE_UNDEFINED)
        return false;
    choice best = {.slot = (unsigned)slot, .reach = BKS_CANNOT_REACH};
    bool may_have_grown = true;
    if (origin->target->accessors.windows)
        best.least = bks_least_frame_register(&t->walker, best.slot, &may_have_grown);
    if (may_have_grown)
        try_skipped_values(t, &best);
    try_value(t, bks_rule_of(BKS_RULE_REGISTER, cpu->sp, (int32_t)(best.least - origin->frame.sp)),
              best.least, &best);
    if (!may_have_grown && best.reach == BKS_CANNOT_REACH) /* it may have, in a loop */
        try_skipped_values(t, &best);
    if (best.reach == BKS_CANNOT_REACH)
        return false;
    t->row->rules[slot] = best.rule;
    bks_frame_set_value(&t->walker.frame, best.slot, best.value);
    return true;
}

/* On Windows a return address of zero ends the stack, and dead frames often come to a zero. */
static bool is_thread_start(const bks_walker *walker) {
    const bks_mapping *mapping = bks_space_mapping_at(walker->target, walker->frame.pc);
    return !walker->target->accessors.windows ||
           (mapping && bks_is_windows_file(mapping->path, "ntdll.dll"));
}

static bool ends_well(const trial *t) {
    switch ((bks_stop)t->walker.stop) {
    case BKS_STOP_MISSING_IMAGE:
    case BKS_STOP_WRONG_IMAGE:
    case BKS_STOP_NO_MODULE: /* another JIT's code, or the step to it would have been refuted */
        return true;
    case BKS_STOP_END_OF_STACK:
        return is_thread_start(&t->walker);
    case BKS_STOP_NOT_IN_DUMP: /* Breakpad keeps only the top of a stack */
        return t->proofs > 0;
    default:
        return false;
    }
}

bool bks_row_passes_trial(const bks_query *query, bks_row *row) {
    trial t = {query, row, *query->walker, 0};
    bks_walker *walker = &t.walker;
    walker->is_on_trial = true;
    if (bks_evaluate_row(query->walker, row, &walker->frame, &walker->fault) != BKS_OK)
        return false;
    walker->frame.pc = bks_strip_signature(query->target, walker->frame.pc);
    walker->at_return_address = !(row->flags & BKS_ROW_SIGNAL);
    /* It goes on to the end even when it is sure, for the registers that outer frames need. */
    for (;;) {
        bks_walker caller = *walker;
        caller.stop = BKS_STOP_NONE;
        bks_status status = step(&caller);
        if (status == BKS_OK && t.proofs < ENOUGH_PROOFS) {
            bks_reach reach = judge_step(&t, &caller);
            if (reach == BKS_CANNOT_REACH)
                return false;
            t.proofs += reach == BKS_DOES_REACH;
        }
        *walker = caller;
        if (status != BKS_OK &&
            !(walker->stop == BKS_STOP_UNKNOWN_REGISTER && recover_register(&t)))
            return t.proofs == ENOUGH_PROOFS || ends_well(&t);
    }
}
