#include "self/last_stack.h"

enum { STACK_BITS = 6, END = BKS_STACK_END, LAST = END - 1, AT_ONCE = 4 };

/* Threads that share one only lose time. */
static bks_last_stack stacks[1 << STACK_BITS];

static inline uint64_t slot_of(const bks_last_stack *stack, size_t index) {
    return BKS_HOST_CALL_PUSHES ? stack->sp[index] - sizeof(uint64_t) : stack->slot[index];
}

static inline bool is_there(const bks_last_stack *stack, size_t index) {
    return bks_return_address_at(slot_of(stack, index), BKS_CACHED_SIGNED) == stack->pc[index];
}

static void drop_before(bks_last_stack *stack, size_t first) {
    if (first == END) {
        bks_last_stack_clear(stack);
        return;
    }
    size_t use = stack->first_use;
    while (use < END && stack->uses[use].sp < stack->sp[first])
        use++;
    stack->first = first;
    stack->first_use = use;
}

/* A trace that a handler jumped out of never gives its record back. It is known to be over once
 * another lies in its memory. */
static bool take(bks_last_stack *stack, const bks_trace *trace) {
    uint64_t taker = 0;
    if (BKS_LIKELY(atomic_compare_exchange_strong(&stack->taker, &taker, bks_address(trace))))
        return true;
    bool overlaps = taker - bks_address(trace) + sizeof *trace - 1 < 2 * sizeof *trace - 1;
    if (!overlaps || !atomic_compare_exchange_strong(&stack->taker, &taker, bks_address(trace)))
        return false;
    bks_last_stack_clear(stack);
    return true;
}

bks_last_stack *bks_last_stack_take(const bks_trace *trace) {
    bks_last_stack *stack = &stacks[trace->window.high * BKS_HASH_FACTOR >> (64 - STACK_BITS)];
    if (!take(stack, trace))
        return NULL;
    /* A record that was never used has no such stamp. */
    uint64_t permanent_stamp = trace->stamps.of[BKS_OWNER_PERMANENT];
    if (stack->permanent_stamp != permanent_stamp || stack->sp[LAST] > trace->window.high) {
        bks_last_stack_clear(stack);
        stack->permanent_stamp = permanent_stamp;
    }
    stack->fresh_uses = 0;
    return stack;
}

size_t bks_last_stack_ahead(const bks_last_stack *stack, uint64_t sp) {
    size_t index = END;
    while (index > stack->first && stack->sp[index - 1] > sp)
        index--;
    return END - index;
}

/* The first frame from `index` to `end` whose return address has changed, or `end`. */
static size_t first_changed(const bks_last_stack *stack, size_t index, size_t end) {
    while (index + AT_ONCE <= end && is_there(stack, index) && is_there(stack, index + 1) &&
           is_there(stack, index + 2) && is_there(stack, index + 3))
        index += AT_ONCE;
    while (index < end && is_there(stack, index))
        index++;
    return index;
}

/* A frame pointer that was saved below the trace's frame is now wherever the trace found it. */
static uint64_t fp_address_now(const bks_trace *trace, uint64_t recorded) {
    return recorded >= trace->sp ? recorded : trace->fp_address;
}

/* Those that were saved below the trace's frame come first. */
static void relocate_uses(bks_last_stack *stack, const bks_trace *trace) {
    for (bks_fp_use *use = &stack->uses[stack->first_use];
         use < stack->uses + END && use->address < trace->sp; use++)
        use->address = bks_fp_place(trace, trace->fp_address);
}

static bool use_holds(const bks_fp_use *use, const bks_trace *trace) {
    uint64_t fp;
    if (BKS_LIKELY(use->address >= trace->sp))
        return bks_window_load(use->address) == use->value;
    return bks_trace_load_fp(trace, trace->fp_address, &fp) && fp == use->value;
}

static bool stamps_are_known(const bks_last_stack *stack, const bks_stamps *stamps, size_t index) {
    const uint64_t *at = &stack->stamp[index];
    return !stack->has_stamps ||
           (bks_stamp_holds(stamps, at[0]) && bks_stamp_holds(stamps, at[1]) &&
            bks_stamp_holds(stamps, at[2]) && bks_stamp_holds(stamps, at[3]));
}

/* As first_changed(), where steps may depend on more than the PC and the SP. A frame's return
 * address is only loaded once the step to it is known to hold: the word may otherwise lie anywhere,
 * even in a guard page, and only a real frame keeps its image loaded. */
static size_t first_unsure(const bks_last_stack *stack, bks_trace *trace, size_t end) {
    const bks_fp_use *use = &stack->uses[stack->first_use];
    uint64_t use_sp = use < stack->uses + END ? use->sp : UINT64_MAX;
    for (size_t i = stack->first; i + 1 < end; i++) {
        while (i + AT_ONCE + 1 < end && stack->sp[i + AT_ONCE - 1] < use_sp &&
               stamps_are_known(stack, &trace->stamps, i) && is_there(stack, i + 1) &&
               is_there(stack, i + 2) && is_there(stack, i + 3) && is_there(stack, i + 4))
            i += AT_ONCE;
        if (stack->has_stamps && !bks_stamp_holds(&trace->stamps, stack->stamp[i]) &&
            !bks_stamp_confirm(&trace->stamps, stack->stamp[i], stack->pc[i]))
            return LAST;
        if (stack->sp[i] == use_sp) {
            if (!use_holds(use, trace))
                return i;
            use_sp = ++use < stack->uses + END ? use->sp : UINT64_MAX;
        }
        if (!is_there(stack, i + 1))
            return i + 1;
    }
    return END;
}

bool bks_last_stack_meet(bks_last_stack *stack, bks_trace *trace) {
    if (!bks_last_stack_has(stack, trace->pc, trace->sp)) {
        drop_before(stack, END - bks_last_stack_ahead(stack, trace->sp));
        return false;
    }
    size_t met = stack->places[bks_stack_place(trace->sp)];
    drop_before(stack, met);
    /* The steps would look one frame past the room that is left. */
    size_t end = bks_min(met + (size_t)(trace->end - trace->next) + 2, END);
    size_t changed;
    if (stack->has_stamps || stack->first_use < END) {
        changed = first_unsure(stack, trace, end);
    } else {
        changed = first_changed(stack, met + 1, end);
        changed = changed < end ? changed : END;
    }
    if (changed < END) {
        drop_before(stack, changed + 1);
        return false;
    }
    relocate_uses(stack, trace);
    return true;
}

/* Puts fresh frames 1 to count - 1 before the kept ones, as far as there is room. The kept ones
 * at most double, so that stacks that never repeat cost little copying. */
static void keep_fresh(bks_last_stack *stack, const bks_trace *trace, size_t count) {
    enum { FEWEST = 8 };
    size_t kept = END - stack->first;
    size_t moved = bks_min(bks_min(count - 1, bks_max(kept, FEWEST)), BKS_STACK_MOST_KEPT - kept);
    if (!count || !moved)
        return;
    size_t from = count - moved;
    size_t to = stack->first - moved;
    uint64_t stamps = 0;
    for (size_t i = moved; i-- > 0;) {
        uint64_t sp = stack->sp[from + i];
        stack->sp[to + i] = sp;
        stack->places[bks_stack_place(sp)] = (uint16_t)(to + i);
        uint64_t stamp = stack->stamp[from + i];
        stack->stamp[to + i] = stamp;
        stamps |= stamp;
        if (!BKS_HOST_CALL_PUSHES)
            stack->slot[to + i] = stack->slot[from + i];
    }
    memcpy(&stack->pc[to], (const void *)(trace->next - 1 - moved), moved * sizeof *stack->pc);
    stack->has_stamps |= stamps >> BKS_OWNER_SHIFT != BKS_OWNER_PERMANENT;
    stack->first = to;
    for (size_t i = stack->fresh_uses; i && stack->uses[i - 1].sp >= stack->sp[to]; i--)
        stack->uses[--stack->first_use] = stack->uses[i - 1];
}

bks_cached_rule bks_last_stack_join(bks_last_stack *stack, bks_trace *trace, size_t count) {
    size_t first = stack->first;
    bool ends = first < LAST && !stack->pc[LAST];
    size_t callers = LAST - first - ends;
    size_t copied = bks_min(callers, (size_t)(trace->end - trace->next));
    /* The same PC may lie elsewhere in another callee's frame. */
    if (!BKS_HOST_CALL_PUSHES && count)
        stack->slot[first] = stack->slot[count];
    keep_fresh(stack, trace, count);
    memcpy((void *)trace->next, &stack->pc[first + 1], copied * sizeof *stack->pc);
    trace->next += copied;
    trace->fp_address = fp_address_now(trace, stack->last_fp_address);
    trace->pc = stack->pc[LAST];
    trace->sp = stack->sp[LAST];
    stack->last_fp_address = bks_fp_place(trace, trace->fp_address);
    if (copied < callers)
        return BKS_TRACE_FULL;
    return ends ? BKS_TRACE_NULL_RETURN : BKS_TRACE_GO_ON;
}

void bks_last_stack_replace(bks_last_stack *stack, const bks_trace *trace, size_t count) {
    bks_last_stack_clear(stack);
    stack->first = LAST;
    stack->sp[LAST] = trace->sp;
    stack->pc[LAST] = trace->pc;
    if (!BKS_HOST_CALL_PUSHES)
        stack->slot[LAST] = stack->slot[count];
    stack->last_fp_address = bks_fp_place(trace, trace->fp_address);
    keep_fresh(stack, trace, count);
}
