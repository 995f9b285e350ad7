/* Code without a table. Each way to cross it can be misled, so each is believed only as far as the
 * caller that it leads to bears it out:
 *
 *   forward to a return   by a call that never returns
 *   from the entry        by a symbol where no call arrives
 *   the frame pointer     by a function that keeps none: the chain then skips its caller
 *   a scan                by dead return addresses */
#include "unwind/effort.h"
#include "unwind/rows/chain.h"
#include "unwind/rows/evidence.h"
#include "unwind/rows/known_code.h"

enum { WORD = 8, OTHER_STACK = 1 << 16 };

typedef struct guess {
    const bks_query *query;
    bks_row *row;
    bks_path forward;
    bks_row forward_row;
} guess;

static bks_evidence examine_call_site(const guess *g, const bks_row *row) {
    return bks_examine_call_site(g->query, bks_caller_by(g->query->walker, row).pc);
}

BKS_NOINLINE static bks_evidence examine(const guess *g, const bks_row *row) {
    bks_row ignored;
    return bks_examine(g->query, bks_caller_by(g->query->walker, row), NULL, &ignored);
}

static bool get_fp(const guess *g, uint64_t *fp) {
    return bks_cursor_get((const bks_cursor *)g->query->walker, BKS_REGISTER_FP, fp) == BKS_OK &&
           *fp % WORD == 0;
}

static bool take_forward(guess *g) {
    *g->row = g->forward_row;
    return true;
}

static bool by_sure_return(guess *g) {
    return g->forward == BKS_PATH_SURE && examine_call_site(g, &g->forward_row) && take_forward(g);
}

/* In running code a register seldom holds the PC itself, unless a call has just come through it. */
static bool by_fresh_call(guess *g) {
    return bks_register_holds_pc(g->query) && bks_wild_call_row(g->query, g->row) == BKS_OK;
}

/* The chain gives only the least that its caller's SP can be: the record may lie low in its frame,
 * or an adapter may have made room for arguments. */
static bool may_have_higher_sp(const guess *g) {
    const bks_walker *walker = g->query->walker;
    return walker->method == BKS_METHOD_FRAME_POINTER && walker->at_return_address &&
           g->forward >= BKS_PATH_PAST_CALLS &&
           bks_row_counts_from(&g->forward_row, walker->target->cpu->sp);
}

static bool by_own_record(guess *g) {
    const bks_cpu *cpu = g->query->target->cpu;
    if (cpu->record_ends_frame || !may_have_higher_sp(g) ||
        !bks_saves_frame_record(cpu, &g->forward_row))
        return false;
    take_forward(g);
    g->row->cfa = bks_rule_of(BKS_RULE_REGISTER, cpu->fp, -g->row->rules[cpu->fp].offset);
    return examine_call_site(g, g->row);
}

static bool by_return(guess *g) {
    return g->forward == BKS_PATH_PAST_CALLS && examine(g, &g->forward_row) > BKS_REFUTED &&
           take_forward(g);
}

static bool by_higher_return(guess *g) {
    enum { MOST_WORDS = 128 };
    if (!may_have_higher_sp(g))
        return false;
    take_forward(g);
    for (unsigned words = 0; words < MOST_WORDS; words++) {
        g->row->cfa.offset += WORD;
        if (examine(g, g->row) > BKS_REFUTED)
            return true;
    }
    return false;
}

/* AArch64's convention ends the chain with a record of zeros. */
static bool ends_with_zeros(const guess *g) {
    const bks_query *query = g->query;
    if (query->target->cpu->call_push || !query->module || (query->module->flags & BKS_MODULE_JIT))
        return false;
    bks_caller caller = bks_caller_by(query->walker, g->row);
    uint64_t fp;
    if (caller.pc || !caller.slot ||
        bks_walker_load(query->walker, caller.slot - WORD, &fp) != BKS_OK || fp)
        return false;
    g->row->flags |= BKS_ROW_OUTERMOST;
    return true;
}

/* objtool has followed all such code from its entries, and left out what builds no plain frame. */
static bool is_known_to_be_odd(const guess *g) {
    return g->query->module && g->query->module->sections[BKS_SECTION_ORC].size;
}

static bool by_entry(guess *g) {
    const bks_code_place place = bks_place_of(g->query);
    uint64_t entry = is_known_to_be_odd(g) ? 0 : bks_known_entry(g->query);
    bks_path path = entry ? bks_derive_from_entry(&place, entry, g->row) : BKS_PATH_NONE;
    if (path < BKS_PATH_TO_JUMP)
        return false;
    g->row->flags |= BKS_ROW_FROM_ENTRY;
    if (path > BKS_PATH_TO_JUMP && ends_with_zeros(g))
        return true;
    bks_caller caller = bks_caller_by(g->query->walker, g->row);
    if (caller.pc && bks_direct_callee(g->query->target, caller.pc) == entry)
        return true;
    return examine(g, g->row) >= (path == BKS_PATH_TO_JUMP ? BKS_FOLLOWS_CALL : BKS_IN_JIT);
}

/* No path leads from a function's entry to its exception handlers, which refutes them wrongly. */
static bool by_refuted_return(guess *g) {
    return g->forward == BKS_PATH_PAST_CALLS && examine_call_site(g, &g->forward_row) &&
           take_forward(g);
}

static bool by_tail_jump(guess *g) {
    return g->forward == BKS_PATH_TO_JUMP && examine(g, &g->forward_row) >= BKS_FOLLOWS_CALL &&
           take_forward(g);
}

static bool by_chain(guess *g) {
    const bks_query *query = g->query;
    uint64_t fp;
    /* Win64 code uses its frame register in other ways. */
    if (query->target->accessors.windows || !get_fp(g, &fp))
        return false;
    uint64_t sp = query->walker->frame.sp;
    bool is_near = fp - sp <= BKS_LARGEST_GUESSED_FRAME;
    if (!is_near && sp - fp < OTHER_STACK)
        return false;
    if (is_near && bks_scan_stack(query, fp, BKS_CONFIRMED, g->row))
        return true;
    bks_chain_row(query, g->row);
    /* A caller that made no call must at least go on with the chain. */
    uint64_t next;
    bool goes_on = is_near && bks_walker_load(query->walker, fp, &next) == BKS_OK &&
                   next - fp - 1 < BKS_LARGEST_GUESSED_FRAME;
    return ends_with_zeros(g) || examine(g, g->row) >= (goes_on ? BKS_IN_JIT : BKS_FOLLOWS_CALL);
}

static bool by_leaf(guess *g) {
    return bks_wild_call_row(g->query, g->row) == BKS_OK && examine(g, g->row) > BKS_REFUTED;
}

static bool by_scan(guess *g) {
    const bks_walker *walker = g->query->walker;
    uint64_t low, high;
    if (bks_target_stack_bounds(walker->target, walker->thread, walker->frame.sp, &low, &high) !=
        BKS_OK)
        high = UINT64_MAX;
    return !is_known_to_be_odd(g) && bks_scan_stack(g->query, high, BKS_FOLLOWS_CALL, g->row);
}

/* So that a frame that does keep a frame pointer is reported as such. */
static void count_from_frame_pointer(const guess *g) {
    const bks_cpu *cpu = g->query->target->cpu;
    bks_row *row = g->row;
    uint64_t fp;
    if (bks_row_counts_from(row, cpu->sp) && bks_saves_frame_record(cpu, row) && get_fp(g, &fp) &&
        bks_sp_by_record(cpu, row, fp) == g->query->walker->frame.sp)
        row->cfa = bks_rule_of(BKS_RULE_REGISTER, cpu->fp, -row->rules[cpu->fp].offset);
}

static bool set_frame_register(const guess *g, unsigned slot, bks_code_place *place) {
    const bks_walker *walker = g->query->walker;
    uint64_t value = 0;
    bks_fault ignored;
    place->has_fp_distance =
        bks_walker_get(walker, &walker->frame, slot, &value, &ignored) == BKS_OK &&
        value - walker->frame.sp <= BKS_LARGEST_GUESSED_FRAME;
    place->fp_slot = (uint8_t)slot;
    place->fp_distance = (int32_t)(value - walker->frame.sp);
    return place->has_fp_distance;
}

/* Any register may serve as the frame pointer, and only the epilogue shows which. */
static void go_forward(guess *g) {
    const bks_cpu *cpu = g->query->target->cpu;
    const bks_rule *cfa = &g->forward_row.cfa;
    bks_code_place place = bks_place_of(g->query);
    (void)set_frame_register(g, cpu->fp, &place);
    g->forward = bks_derive_forward(&place, &g->forward_row);
    if (g->forward >= BKS_PATH_TO_JUMP && cfa->kind == BKS_RULE_REGISTER &&
        cfa->source != cpu->sp && cfa->source != cpu->fp &&
        set_frame_register(g, cfa->source, &place))
        g->forward = bks_derive_forward(&place, &g->forward_row);
}

bks_status bks_guessed_row(const bks_query *query, bks_row *row) {
    static bool (*const ways[])(guess *) = {
        by_sure_return,    by_fresh_call, by_own_record, by_return, by_higher_return, by_entry,
        by_refuted_return, by_tail_jump,  by_chain,      by_leaf,   by_scan};
    if (bks_at_wild_call(query))
        return bks_wild_call_row(query, row);
    BKS_TRY(bks_effort_spend(query->target, BKS_EFFORT_OF_GUESS, query->pc, query->fault));
    guess g;
    g.query = query;
    g.row = row;
    go_forward(&g);
    for (size_t i = 0; i < BKS_COUNT(ways); i++) {
        if (ways[i](&g)) {
            count_from_frame_pointer(&g);
            return BKS_OK;
        }
    }
    return BKS_ERROR_NOT_FOUND;
}
