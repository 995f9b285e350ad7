/* Crosses an image whose file is missing, and with it both its tables and its code. Its own frames
 * cannot be told apart, so one step skips them all:
 *
 *     | the program's frame |
 *     | return address      | <- the first word that is found to be live
 *     | frames of missing   |
 *     | images, and in them | <- return addresses of calls that have ended
 *     | what was there once |
 *     +---------------------+ <- the SP
 *
 * A word is live if the call before it can leave for a missing image (calls.h), and the frames from
 * there on hold together (trial.h). Code that a signal or an exception interrupted made no call,
 * and is found by the registers that the system saved. Where the walk comes from a callback or a
 * catch block, that may tell which word it is, and then the words before it are not tried. */
#include "unwind/effort.h"
#include "unwind/resolve.h"
#include "unwind/rows/chain.h"
#include "unwind/rows/crossing/calls.h"
#include "unwind/rows/crossing/clues_win64.h"
#include "unwind/rows/crossing/trial.h"
#include "unwind/rows/evidence.h"
#include "unwind/rows/known_code.h"

enum { WORD = 8, STACK_ALIGNMENT = 16 };
enum { LONGEST_SCAN = 1 << 18, FARTHEST_CALLBACK_USER = 1 << 12 };

/* Where a frame record may lie anywhere in its frame, it is the caller's own record that says where
 * the caller's SP is. */
static bool find_callers_sp(const bks_query *query, uint64_t pc, uint64_t fp, uint64_t *sp) {
    const bks_cpu *cpu = query->target->cpu;
    bks_row row;
    if (!bks_peek_row(query->target, pc - 1, &row))
        return false;
    if (row.flags & BKS_ROW_OUTERMOST)
        return true;
    if (!bks_saves_frame_record(cpu, &row))
        return false;
    if (row.cfa.source != cpu->sp)
        return true;
    uint64_t exact = bks_sp_by_record(cpu, &row, fp);
    bool is_near = exact - *sp <= BKS_LARGEST_GUESSED_FRAME;
    *sp = exact;
    return is_near;
}

/* Chromium and its kin leave out their tables, which on Windows no caller may do. */
static bool can_return_to(const bks_query *query, uint64_t pc) {
    const bks_piece piece = bks_piece_at(query->target, pc - 1);
    return (piece.kind == BKS_IN_FUNCTION ||
            (piece.kind == BKS_IN_NO_FUNCTION && !query->target->accessors.windows)) &&
           bks_call_reaches(query->target, pc, bks_query_address(query)) != BKS_CANNOT_REACH;
}

/* A row that knows only the caller's SP. */
static void begin_row(const bks_query *query, uint64_t sp, bks_row *row) {
    const bks_cpu *cpu = query->target->cpu;
    bks_chain_row(query, row);
    row->cfa = bks_rule_of(BKS_RULE_REGISTER, cpu->sp, (int32_t)(sp - query->walker->frame.sp));
    bks_row_set(row, cpu->fp, bks_rule_of(BKS_RULE_UNDEFINED, 0, 0));
}

static bool try_link_register(const bks_query *query, bks_row *row) {
    const bks_cursor *cursor = (const bks_cursor *)query->walker;
    const bks_cpu *cpu = query->target->cpu;
    uint64_t pc, fp, sp = query->walker->frame.sp;
    if (cpu->call_push || query->is_return_address ||
        bks_cursor_get(cursor, cpu->return_slot, &pc) != BKS_OK ||
        bks_cursor_get(cursor, BKS_REGISTER_FP, &fp) != BKS_OK)
        return false;
    pc = bks_strip_signature(query->target, pc);
    if (!can_return_to(query, pc) || !find_callers_sp(query, pc, fp, &sp))
        return false;
    begin_row(query, sp, row);
    bks_row_set(row, cpu->fp, bks_rule_of(BKS_RULE_SAME, 0, 0));
    bks_row_set(row, cpu->return_slot, bks_rule_of(BKS_RULE_SAME, 0, 0));
    return bks_row_passes_trial(query, row);
}

static bool try_frame(const bks_query *query, uint64_t slot, uint64_t pc, bks_row *row) {
    const bks_cpu *cpu = query->target->cpu;
    uint64_t fp, sp = slot + WORD;
    if (!cpu->record_ends_frame && (bks_walker_load(query->walker, slot - WORD, &fp) != BKS_OK ||
                                    !find_callers_sp(query, pc, fp, &sp)))
        return false;
    begin_row(query, sp, row);
    bks_row_save_at_cfa(row, cpu->return_slot, (int32_t)(slot - sp));
    if (!cpu->record_ends_frame)
        bks_row_save_at_cfa(row, cpu->fp, (int32_t)(slot - WORD - sp));
    return bks_row_passes_trial(query, row);
}

static bool try_return_address(const bks_query *query, uint64_t slot, uint64_t word, bks_row *row) {
    uint64_t pc = bks_strip_signature(query->target, word);
    return can_return_to(query, pc) && try_frame(query, slot, pc, row);
}

/* The frames of the throw still lie below a catch block's, but its function is its caller. */
static bool try_catching_frame(const bks_query *query, bks_row *row) {
    const bks_walker *walker = query->walker;
    uint64_t pc, slot = bks_catching_sp(walker) - WORD;
    return slot - walker->frame.sp < LONGEST_SCAN && bks_walker_load(walker, slot, &pc) == BKS_OK &&
           bks_piece_at(query->target, pc - 1).kind == BKS_IN_FUNCTION &&
           bks_follows_call(query->target, pc) && try_frame(query, slot, pc, row);
}

/* Past a callback, the call that was given its address is the one that led to it. That holds only
 * up to another frame of the callback, which the call may have led to instead. */
static bool try_callback_user(const bks_query *query, bks_row *row) {
    const bks_walker *walker = query->walker;
    const bks_piece callback = bks_piece_at(query->target, walker->callee);
    uint64_t word, sp = bks_align_up(walker->frame.sp, STACK_ALIGNMENT);
    for (uint64_t at = sp + WORD;
         callback.kind == BKS_IN_FUNCTION && at - sp < FARTHEST_CALLBACK_USER &&
         bks_walker_load(walker, at, &word) == BKS_OK;
         at += STACK_ALIGNMENT) {
        query->target->debt += BKS_EFFORT_OF_SCANNED_WORD;
        const bks_piece piece = bks_piece_at(query->target, word - 1);
        if (piece.kind != BKS_IN_FUNCTION)
            continue;
        if (piece.function == callback.function && word < piece.end)
            return false;
        if (bks_call_is_given(query->target, word, callback.function) &&
            bks_call_reaches(query->target, word, bks_query_address(query)) == BKS_DOES_REACH &&
            try_frame(query, at, word, row))
            return true;
    }
    return false;
}

/* Linux's ucontext_t begins with a few flags and a null link. */
static bool find_signal_row(const bks_query *query, uint64_t address, bks_row *row) {
    enum { ALL_FLAGS = 7 };
    uint64_t head[2];
    uint64_t context = address + query->target->cpu->signal_context;
    if (bks_target_read(query->target, context, head, sizeof head) != BKS_OK ||
        head[0] > ALL_FLAGS || head[1])
        return false;
    bks_sigreturn_row(query, row);
    row->cfa.offset += (int32_t)(address - query->walker->frame.sp);
    return true;
}

static bool try_context(const bks_query *query, uint64_t address, bks_row *row) {
    const bks_walker *walker = query->walker;
    bool is_windows = query->target->accessors.windows;
    if (!(is_windows ? bks_exception_context_row : find_signal_row)(query, address, row))
        return false;
    const bks_caller caller = bks_caller_by(walker, row);
    uint64_t word;
    if (caller.sp % WORD || bks_walker_load(walker, caller.sp, &word) != BKS_OK ||
        (caller.sp <= caller.slot && caller.sp >= walker->frame.sp))
        return false;
    const bks_piece piece = bks_piece_at(query->target, caller.pc);
    /* No trial can judge that, but a handler that returns to its frame may be on another stack. */
    if (piece.kind == BKS_IN_MISSING_IMAGE)
        return query->is_return_address && address == walker->frame.sp;
    return piece.kind != BKS_IN_NO_MODULE && bks_row_passes_trial(query, row);
}

static bool is_wanted(const bks_target *target) {
    BKS_EACH_LAYER (layer, target)
        if (layer->space.map_flags & BKS_MAP_CROSS_MISSING)
            return target->cpu->classify != NULL;
    return false;
}

bks_status bks_crossing_row(const bks_query *query, bks_row *row) {
    /* A trial has no use for a search, and each would nest another trial. */
    if (query->walker->is_on_trial || !is_wanted(query->target))
        return BKS_ERROR_NOT_FOUND;
    bool is_windows = query->target->accessors.windows;
    if (try_link_register(query, row) || (is_windows && try_catching_frame(query, row)) ||
        try_callback_user(query, row))
        return BKS_OK;
    const bks_walker *walker = query->walker;
    uint64_t sp = walker->frame.sp, low, high, word, context_end = 0;
    if (bks_target_stack_bounds(query->target, walker->thread, sp, &low, &high) != BKS_OK)
        high = UINT64_MAX;
    for (uint64_t at = bks_align_up(sp, WORD);
         at < high && at - sp < LONGEST_SCAN && bks_walker_load(walker, at, &word) == BKS_OK;
         at += WORD) {
        BKS_TRY(
            bks_effort_spend(query->target, BKS_EFFORT_OF_SCANNED_WORD, query->pc, query->fault));
        /* The SP is aligned at every call but that of a stack probe. */
        if (at % STACK_ALIGNMENT == 0 && try_context(query, at, row))
            return BKS_OK;
        /* Most of a CONTEXT is never written, so dead frames survive in it. */
        if (at % STACK_ALIGNMENT == 0 && is_windows)
            context_end = bks_max(context_end, at + bks_captured_context_size(walker, at));
        if (at >= context_end &&
            (at % STACK_ALIGNMENT || (at == sp && !query->is_return_address)) &&
            try_return_address(query, at, word, row))
            return BKS_OK;
    }
    return BKS_ERROR_NOT_FOUND;
}
