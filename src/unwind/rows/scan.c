/* The last resort: a search of the stack for this frame's return address.
 *
 * Return addresses of calls that have long ended lie all over a stack, and follow calls as well as
 * any. So a word is best confirmed by its callee's code. Failing that, the first word is taken that
 * neither its callee nor its own caller refutes. */
#include "unwind/effort.h"
#include "unwind/resolve.h"
#include "unwind/rows/chain.h"
#include "unwind/rows/evidence.h"

enum { WORD = 8, MAX_WORDS = 2048, MAX_EXAMINED = 24, NEAR = 1 << 20 };

static bool points_above(uint64_t pointer, uint64_t slot) {
    return pointer % WORD == 0 && pointer - slot - 1 < NEAR;
}

/* Only the frame pointer can be told by its value, since it points further up the stack. */
static void make_bare_row(const bks_query *query, uint64_t slot, bks_row *row) {
    const bks_walker *walker = query->walker;
    const bks_cpu *cpu = query->target->cpu;
    bks_chain_row(query, row);
    row->cfa = bks_rule_of(BKS_RULE_REGISTER, cpu->sp, (int32_t)(slot + WORD - walker->frame.sp));
    uint64_t fp;
    if (slot > walker->frame.sp && bks_walker_load(walker, slot - WORD, &fp) == BKS_OK &&
        points_above(fp, slot))
        return;
    bool is_kept = bks_cursor_get((const bks_cursor *)walker, BKS_REGISTER_FP, &fp) == BKS_OK &&
                   points_above(fp, slot);
    bks_row_set(row, cpu->fp, bks_rule_of(is_kept ? BKS_RULE_SAME : BKS_RULE_UNDEFINED, 0, 0));
}

/* The callee built a frame and jumped, as an interpreter does to the code that it has compiled. The
 * frame may have grown since, but its registers are where they were. */
static bool fit_row_to_slot(const bks_query *query, uint64_t slot, bks_row *row) {
    const bks_cpu *cpu = query->target->cpu;
    bks_rule link = row->rules[cpu->return_slot];
    if (!bks_row_has(row, cpu->return_slot) || link.kind != BKS_RULE_AT_CFA ||
        row->cfa.kind != BKS_RULE_REGISTER)
        return false;
    int64_t size = (int64_t)(slot - query->walker->frame.sp) - link.offset;
    if (row->cfa.source == cpu->sp && row->cfa.offset > size)
        return false;
    row->cfa = bks_rule_of(BKS_RULE_REGISTER, cpu->sp, (int32_t)size);
    return true;
}

/* A dead frame unwinds to the live return address above it, whose call was to another function.
 * `row` is scratch. */
BKS_NOINLINE static bool is_refuted_above(const bks_query *query, bks_caller caller, bks_row *row) {
    bks_target *target = query->target;
    const bks_cpu *cpu = target->cpu;
    if (!cpu->record_ends_frame || !bks_peek_row(target, caller.pc - 1, row) ||
        (row->flags & (BKS_ROW_OUTERMOST | BKS_ROW_SIGNAL)) || !bks_row_counts_from(row, cpu->sp))
        return false;
    uint64_t slot = caller.sp + (uint64_t)row->cfa.offset - WORD;
    uint64_t above;
    if (bks_walker_load(query->walker, slot, &above) != BKS_OK || !above)
        return false;
    if (bks_examine_call_site(query, above) == BKS_NO_CALLER)
        return true;
    bks_code_place place = bks_place_of(query);
    place.pc = caller.pc;
    place.is_return_address = true;
    uint64_t entry = bks_direct_callee(target, above);
    if (!entry)
        return false;
    /* The callee of the live call may be this frame's function. */
    const bks_code_place own = bks_place_of(query);
    return bks_derive_from_entry(&place, entry, row) <= BKS_PATH_TO_JUMP &&
           (bks_derive_from_entry(&own, entry, row) > BKS_PATH_TO_JUMP ||
            bks_derive_from_entry(&place, entry, row) == BKS_PATH_CLOSED);
}

static bks_evidence try_slot(const bks_query *query, bks_caller caller, bks_row *row) {
    bks_path path;
    bks_evidence evidence = bks_examine(query, caller, &path, row);
    if (evidence != BKS_FOLLOWS_CALL)
        return evidence;
    if (path != BKS_PATH_TO_JUMP || !bks_row_has_frame(row, query->target->cpu))
        make_bare_row(query, caller.slot, row);
    else if (!fit_row_to_slot(query, caller.slot, row))
        return BKS_REFUTED;
    return evidence;
}

bks_evidence bks_scan_stack(const bks_query *query, uint64_t limit, bks_evidence least,
                            bks_row *row) {
    const bks_walker *walker = query->walker;
    bks_evidence best = BKS_NO_CALLER;
    uint64_t slot = bks_align_up(walker->frame.sp, WORD);
    uint64_t word;
    if (!query->target->cpu->classify)
        return BKS_NO_CALLER;
    for (unsigned words = 0, examined = 0;
         words < MAX_WORDS && examined < MAX_EXAMINED && slot < limit &&
         bks_walker_load(walker, slot, &word) == BKS_OK;
         words++, slot += WORD) {
        const bks_caller caller = {bks_strip_signature(query->target, word), slot + WORD, slot};
        if (bks_effort_spend(query->target, BKS_EFFORT_OF_SCANNED_WORD, query->pc, query->fault) !=
            BKS_OK)
            break;
        bool points_at_stack =
            caller.pc - walker->frame.sp < slot - walker->frame.sp + BKS_SMALLEST_PAGE;
        if (points_at_stack || bks_examine_call_site(query, caller.pc) != BKS_FOLLOWS_CALL)
            continue;
        examined++;
        bks_row found;
        bks_evidence evidence = try_slot(query, caller, &found);
        if (evidence == BKS_CONFIRMED) {
            *row = found;
            row->flags |= BKS_ROW_FROM_ENTRY;
            return evidence;
        }
        if (evidence < least || best)
            continue;
        *row = found;
        row->flags |= BKS_ROW_SCANNED | BKS_ROW_SIGNED;
        if (!is_refuted_above(query, caller, &found))
            best = evidence;
    }
    return best;
}
