/* The fast path. A trace steps by rules from the cache, and notes each frame as a fresh one of the
 * thread's last stack (last_stack.h). Once it comes to a frame that was kept from last time, it
 * copies the rest from there. While it steps, it prefetches the entries that it will want
 * (prefetch.h). A step that is in any way unusual ends the run, and backtrace.c hands it to a
 * cursor. */
#include "self/learn.h"
#include "self/prefetch.h"

enum { LOOKAHEAD = BKS_STACK_LOOKAHEAD, SHORTEST_KEPT = 4, MOST_UNKEPT = 8 };

/* In place of 0, so that a step tests one flag for all that is unusual. */
enum { NO_RULE = BKS_CACHED_SPECIAL };

static BKS_ALWAYS_INLINE bks_cache_entry find_entry(bks_trace *trace, const bks_cache_table *table,
                                                    uint64_t pc) {
    bks_cache_entry entry = bks_cache_probe(table, pc);
    if (BKS_LIKELY(bks_stamp_holds(&trace->stamps, entry.stamp)) ||
        (!(uint16_t)entry.stamp && bks_stamp_confirm(&trace->stamps, entry.stamp, pc)))
        return entry;
    entry = bks_learn_return(&trace->stamps, pc);
    entry.rule = entry.rule ? entry.rule : NO_RULE;
    return entry;
}

/* The steps of one call, as fresh frames of `stack`. */
typedef struct run {
    bks_last_stack *stack;
    size_t count;
    bks_cached_rule rule; /* of the frame that a step failed at */
} run;

static BKS_ALWAYS_INLINE bool find_cfa(const bks_trace *trace, const bks_position *at,
                                       bks_last_stack *stack, bks_cached_rule rule, uint64_t *cfa) {
    if (!bks_position_find_cfa(trace, at, rule, cfa))
        return false;
    if (rule & BKS_CACHED_FROM_FP)
        stack->uses[stack->fresh_uses++] = (bks_fp_use){at->sp, bks_fp_place(trace, at->fp_address),
                                                        *cfa - bks_cached_offset(rule)};
    return true;
}

/* These two return false at a step that fails, and true at fresh frame `most` or at a kept frame.
 * There must be room for one step. */
static BKS_ALWAYS_INLINE bool step_looking_ahead(bks_trace *trace, run *steps, size_t most) {
    const bks_cache_table table = *trace->stamps.table;
    bks_last_stack *stack = steps->stack;
    bks_position at = {trace->pc, trace->sp, trace->fp_address, trace->next};
    size_t count = steps->count;
    bks_lookahead ahead = {0, 0, 0};
    bool stepped = true;
    stack->sp[count + 1] = 0;
    do {
        bks_cache_entry entry = find_entry(trace, &table, at.pc);
        uint64_t guess = stack->sp[count + 1];
        uint64_t cfa = at.sp + bks_cached_offset(entry.rule);
        if (BKS_UNLIKELY((entry.rule & BKS_CACHED_NOT_FROM_SP) || cfa != guess) &&
            !find_cfa(trace, &at, stack, entry.rule, &cfa)) {
            steps->rule = entry.rule;
            stepped = false;
            break;
        }
        stack->stamp[count++] = entry.stamp;
        if (BKS_LIKELY(cfa == guess)) {
            cfa = *(volatile uint64_t *)&stack->sp[count]; /* this does not wait for the entry */
            bks_position_move(&at, entry.rule, cfa);
            stack->sp[count + LOOKAHEAD] = bks_prefetch_next(&ahead, &table);
        } else {
            if (guess == at.sp && !bks_hinted_size(&table, at.pc))
                bks_cache_set_hint(&table, at.pc, cfa - at.sp);
            stack->sp[count] = cfa;
            bks_position_move(&at, entry.rule, cfa);
            if (!bks_last_stack_has(stack, at.pc, at.sp))
                ahead = bks_prefetch_ahead(&table, trace->window.high, at.pc, &stack->sp[count]);
        }
    } while (BKS_LIKELY(!bks_last_stack_has(stack, at.pc, at.sp)) && count < most);
    steps->count = count;
    bks_position_finish(trace, &at);
    return stepped;
}

static BKS_ALWAYS_INLINE bool step_plainly(bks_trace *trace, run *steps, size_t most) {
    enum { PREFETCH_AGAIN_WITHIN = 128 };
    const bks_cache_table table = *trace->stamps.table;
    bks_last_stack *stack = steps->stack;
    bks_position at = {trace->pc, trace->sp, trace->fp_address, trace->next};
    size_t count = steps->count;
    uint64_t prefetched = trace->is_sample ? 0 : UINT64_MAX;
    bool stepped = true;
    do {
        bks_cache_entry entry = find_entry(trace, &table, at.pc);
        uint64_t cfa;
        if (!find_cfa(trace, &at, stack, entry.rule, &cfa)) {
            steps->rule = entry.rule;
            stepped = false;
            break;
        }
        uint64_t slot = cfa - bks_cached_return_depth(entry.rule);
        stack->stamp[count++] = entry.stamp;
        stack->sp[count] = cfa;
        if (!BKS_HOST_CALL_PUSHES)
            stack->slot[count] = slot;
        bks_position_move(&at, entry.rule, cfa);
        if (slot + PREFETCH_AGAIN_WITHIN > prefetched)
            prefetched = bks_prefetch_nearby(&table, slot, prefetched, trace->window.high);
    } while (BKS_LIKELY(!bks_last_stack_has(stack, at.pc, at.sp)) && count < most);
    steps->count = count;
    bks_position_finish(trace, &at);
    return stepped;
}

BKS_NOINLINE bks_cached_rule bks_trace_run_briefly(bks_trace *trace, size_t count) {
    bks_position at;
    if (!bks_position_begin(trace, &at))
        return 0;
    bks_cached_rule rule;
    do
        rule = find_entry(trace, trace->stamps.table, at.pc).rule;
    while (count-- && bks_position_step(trace, &at, rule));
    bks_position_finish(trace, &at);
    return rule;
}

static bks_cached_rule run_alone(bks_trace *trace) {
    return bks_trace_run_briefly(trace, SIZE_MAX);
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

static BKS_ALWAYS_INLINE bks_cached_rule run_with(bks_trace *trace, bks_last_stack *stack,
                                                  bool looks_ahead) {
    run steps = {stack, 0, 0};
    bool is_full;
    while (!(is_full = trace->next == trace->end)) {
        if (steps.count >= bks_last_stack_room(stack))
            steps.count = stack->fresh_uses = 0;
        size_t left = (size_t)(trace->end - trace->next);
        size_t most = bks_min(bks_last_stack_room(stack), steps.count + left);
        if (!(looks_ahead ? step_looking_ahead(trace, &steps, most)
                          : step_plainly(trace, &steps, most)))
            break;
        if (bks_last_stack_meet(stack, trace))
            return join(trace, &steps);
    }
    /* A signal frame or a rare row may have ended the steps short of more frames that are kept. */
    if (steps.count >= SHORTEST_KEPT &&
        (is_full || steps.count >= bks_last_stack_ahead(stack, trace->sp)))
        bks_last_stack_replace(stack, trace, steps.count);
    return is_full ? run_alone(trace) : steps.rule;
}

/* Apart, so that a sample fetches none of its code. */
BKS_NOINLINE static bks_cached_rule run_looking_ahead(bks_trace *trace, bks_last_stack *stack) {
    return run_with(trace, stack, true);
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

bks_cached_rule bks_trace_run(bks_trace *trace) {
    bks_position at;
    if (!bks_position_begin(trace, &at))
        return 0;
    if (!trace->at_return_address) {
        bks_cached_rule rule = bks_learn_interrupted(&trace->stamps, at.pc);
        if (!bks_position_step(trace, &at, rule))
            return rule;
        bks_position_finish(trace, &at);
        trace->at_return_address = trace->is_sample = true;
    }
    bks_last_stack *stack = has_walked_before() ? bks_last_stack_take(trace) : NULL;
    if (!stack)
        return run_alone(trace);
    bks_cached_rule rule = BKS_HOST_CALL_PUSHES && !trace->is_sample
                               ? run_looking_ahead(trace, stack)
                               : run_with(trace, stack, false);
    bks_last_stack_release(stack);
    return rule;
}
