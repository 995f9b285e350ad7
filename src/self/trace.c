/* The fast path: steps through the cache until they join the thread's last stack. */
#include "self/last_stack.h"

enum {
    LOOKAHEAD = BKS_HOST_CALL_PUSHES ? BKS_STACK_LOOKAHEAD : 0,
    SHORTEST_KEPT = 4,
    MOST_UNKEPT = 8
};
enum { NEAR_HINTS = 256, LINE_SIZE = 64 };

/* Runs ahead of the trace on hints alone, so that each entry is on its way from memory long before
 * it is needed. A wrong hint sends it astray, and a frame may hold a guard page, so it keeps to the
 * page that the trace has reached. It needs the return address to lie just below the CFA, so it
 * serves only where calls push it. */
typedef struct scout {
    uint64_t pc, sp, high;
} scout;

static BKS_ALWAYS_INLINE uint64_t advance(scout *ahead, const bks_cache_table *table) {
    BKS_PREFETCH(bks_cache_line(table, ahead->pc));
    uint64_t sp = ahead->sp + bks_hinted_size(table, ahead->pc);
    /* Large code pushes hints out of the CPU's caches between their uses, and the scout must wait
     * for each. Fetching those of the surrounding 8 KB of code too keeps them near. */
    uint64_t block = bks_align_down(bks_address(bks_cache_hint(table, ahead->pc)), NEAR_HINTS);
    BKS_UNROLL
    for (uint64_t line = 0; line < NEAR_HINTS; line += LINE_SIZE)
        BKS_PREFETCH(bks_pointer(block + line));
    if (BKS_LIKELY(sp <= ahead->high)) {
        BKS_OPAQUE(sp); /* a branch, since a conditional move would lengthen the chain of loads */
        ahead->sp = sp;
        ahead->pc = bks_window_load(sp - sizeof(uint64_t));
    }
    return ahead->sp;
}

/* Notes its guesses of the SPs that follow `sps[0]`. A step has loaded the word below that. */
static BKS_ALWAYS_INLINE scout send_scout(const bks_cache_table *table, uint64_t high, uint64_t pc,
                                          uint64_t *sps) {
    scout ahead = {pc, sps[0], bks_min(bks_align_up(sps[0], BKS_SMALLEST_PAGE), high)};
    BKS_UNROLL
    for (size_t i = 1; i <= LOOKAHEAD; i++)
        sps[i] = advance(&ahead, table);
    return ahead;
}

/* The steps of one call, as fresh frames of `stack`. */
typedef struct run {
    bks_last_stack *stack;
    size_t count;
    bks_cached_rule rule; /* of the frame that a step failed at */
} run;

/* Any step but a plain one whose size the scout foresaw. */
static BKS_ALWAYS_INLINE bool find_other_cfa(const bks_trace *trace, const bks_position *at,
                                             bks_last_stack *stack, bks_cached_rule rule,
                                             uint64_t *cfa) {
    if (!bks_position_find_cfa(trace, at, rule, cfa))
        return false;
    if (rule & BKS_CACHED_FROM_FP)
        stack->uses[stack->fresh_uses++] = (bks_fp_use){at->sp, bks_fp_place(trace, at->fp_address),
                                                        *cfa - bks_cached_offset(rule)};
    return true;
}

/* Returns false at a step that fails, and true at fresh frame `most` or at a kept frame. There must
 * be room for one step. */
static BKS_ALWAYS_INLINE bool step_until(bks_trace *trace, run *steps, size_t most) {
    const bks_cache_table table = *trace->stamps.table;
    bks_last_stack *stack = steps->stack;
    bks_position at = {trace->pc, trace->sp, trace->fp_address, trace->next};
    size_t count = steps->count;
    scout ahead = {0, 0, 0};
    bool stepped = true;
    stack->sp[count + 1] = 0;
    do {
        bks_cache_entry entry = bks_cache_probe(&table, at.pc);
        if (BKS_UNLIKELY(!bks_stamp_holds(&trace->stamps, entry.stamp)) &&
            !bks_stamp_confirm(&trace->stamps, entry.stamp, at.pc)) {
            entry = bks_cache_search(&trace->stamps, at.pc);
            if (!entry.rule) {
                stepped = false;
                break;
            }
        }
        uint64_t guess = LOOKAHEAD ? stack->sp[count + 1] : 0;
        uint64_t cfa = at.sp + bks_cached_offset(entry.rule);
        if (BKS_UNLIKELY((entry.rule & BKS_CACHED_NOT_FROM_SP) || cfa != guess) &&
            !find_other_cfa(trace, &at, stack, entry.rule, &cfa)) {
            steps->rule = entry.rule;
            stepped = false;
            break;
        }
        stack->stamp[count++] = entry.stamp;
        if (!LOOKAHEAD) {
            stack->sp[count] = cfa;
            stack->slot[count] = cfa - bks_cached_return_depth(entry.rule);
            bks_position_move(&at, entry.rule, cfa);
        } else if (BKS_LIKELY(cfa == guess)) {
            cfa = *(volatile uint64_t *)&stack->sp[count]; /* this does not wait for the entry */
            bks_position_move(&at, entry.rule, cfa);
            stack->sp[count + LOOKAHEAD] = advance(&ahead, &table);
        } else {
            if (guess == at.sp && !bks_hinted_size(&table, at.pc))
                bks_cache_set_hint(&table, at.pc, cfa - at.sp);
            stack->sp[count] = cfa;
            bks_position_move(&at, entry.rule, cfa);
            if (!bks_last_stack_has(stack, at.pc, at.sp))
                ahead = send_scout(&table, trace->window.high, at.pc, &stack->sp[count]);
        }
    } while (BKS_LIKELY(!bks_last_stack_has(stack, at.pc, at.sp)) && count < most);
    steps->count = count;
    bks_position_finish(trace, &at);
    return stepped;
}

/* Steps with no record and no scout. */
static bks_cached_rule run_alone(bks_trace *trace) {
    bks_position at = {trace->pc, trace->sp, trace->fp_address, trace->next};
    bks_cached_rule rule;
    do
        rule = bks_cache_find(&trace->stamps, at.pc).rule;
    while (bks_position_step(trace, &at, rule));
    bks_position_finish(trace, &at);
    return rule;
}

static bks_cached_rule join(bks_trace *trace, const run *steps) {
    bks_cached_rule rule = bks_last_stack_join(steps->stack, trace, steps->count);
    if (rule != BKS_TRACE_GO_ON)
        return rule;
    void **joined = trace->next;
    rule = run_alone(trace);
    /* The next trace had better record it all. But a full buffer ends each somewhere else. */
    if (trace->next - joined > (trace->next == trace->end ? MOST_UNKEPT : 0))
        bks_last_stack_clear(steps->stack);
    return rule;
}

static bks_cached_rule run_with(bks_trace *trace, bks_last_stack *stack) {
    run steps = {stack, 0, 0};
    bool is_full;
    while (!(is_full = trace->next == trace->end)) {
        if (steps.count >= bks_last_stack_room(stack))
            steps.count = stack->fresh_uses = 0;
        size_t left = (size_t)(trace->end - trace->next);
        if (!step_until(trace, &steps, bks_min(bks_last_stack_room(stack), steps.count + left)))
            break;
        if (bks_last_stack_meet(stack, trace))
            return join(trace, &steps);
    }
    /* A signal frame or a rare row may have ended the steps short of a longer run of kept frames.
     */
    if (steps.count >= SHORTEST_KEPT &&
        (is_full || steps.count >= bks_last_stack_ahead(stack, trace->sp)))
        bks_last_stack_replace(stack, trace, steps.count);
    return is_full ? run_alone(trace) : steps.rule;
}

/* A program that walks once, as in a crash, should not pay for a record's pages. */
static bool has_walked_before(void) {
    enum { FEW = 16 };
    static _Atomic(uint8_t) runs BKS_RESIDENT;
    uint8_t count = atomic_load_explicit(&runs, memory_order_relaxed);
    if (BKS_LIKELY(count >= FEW))
        return true;
    atomic_store_explicit(&runs, (uint8_t)(count + 1), memory_order_relaxed);
    return false;
}

bks_cached_rule bks_trace_cached(bks_trace *trace) {
    bks_position at;
    if (!bks_position_begin(trace, &at))
        return 0;
    if (!trace->at_return_address) {
        bks_cached_rule rule = bks_cache_search(&trace->stamps, bks_cache_key(at.pc, false)).rule;
        if (!bks_position_step(trace, &at, rule))
            return rule;
        bks_position_finish(trace, &at);
        trace->at_return_address = true;
    }
    bks_last_stack *stack = has_walked_before() ? bks_last_stack_take(trace) : NULL;
    if (!stack)
        return run_alone(trace);
    bks_cached_rule rule = run_with(trace, stack);
    bks_last_stack_release(stack);
    return rule;
}
