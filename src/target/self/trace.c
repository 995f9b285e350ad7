/* The fast path.
 *
 * A step through the cache is a chain of loads: the return address, its rule, the next return
 * address. But most of a stack is as it was on the last walk, so each thread logs the entries that
 * it uses, in order. Replaying the log needs no lookup, and lets the loads of many frames overlap.
 * The log holds copies of cache entries, which are checked like any other: a thread or a signal
 * handler that scribbles on it can only make it useless. */
#include "target/self/trace.h"

enum { LOG_BITS = 6, LOG_LENGTH = 512, PLACES = 1024 };

typedef struct entry_log {
    /* The last cell stays empty, and ends a replay that runs off the end. */
    _Alignas(64) bks_cache_cell cells[LOG_LENGTH + 1];
    _Atomic(uint16_t) head;
    _Atomic(uint16_t) places[PLACES]; /* by SP: where that frame's entry was logged */
} entry_log;

static entry_log logs[1 << LOG_BITS];

/* The part of a trace that changes at each step, for the compiler to keep in registers. */
typedef struct position {
    uint64_t pc, sp, fp_address;
    void **next;
} position;

static BKS_ALWAYS_INLINE bool load_fp(const bks_trace *trace, const position *at, uint64_t *fp) {
    if (!bks_window_holds(trace->window, at->fp_address) &&
        at->fp_address != bks_address(&trace->fp))
        return false;
    *fp = bks_window_load(at->fp_address);
    return true;
}

/* The SP is within the window, and a rule keeps the return address between the SP and the CFA, so
 * one comparison covers the load. */
static BKS_ALWAYS_INLINE bool step(const bks_trace *trace, position *at, bks_cached_rule rule,
                                   uint64_t high, void **end) {
    uint64_t base = at->sp;
    if (BKS_UNLIKELY(rule & (BKS_CACHED_FROM_FP | BKS_CACHED_SPECIAL)) &&
        ((rule & BKS_CACHED_SPECIAL) || !load_fp(trace, at, &base) || base < at->sp || base > high))
        return false;
    uint64_t cfa = base + bks_cached_offset(rule);
    if (BKS_UNLIKELY(cfa > high || at->next == end))
        return false;
    uint64_t slot = cfa - bks_cached_return_depth(rule);
    uint64_t pc = bks_window_load(slot);
    if (!BKS_HOST_IS_X86 && (rule & BKS_CACHED_SIGNED))
        pc = bks_strip_signature(bks_target_self(), pc);
    if (BKS_UNLIKELY(!pc))
        return false;
    uint64_t fp_depth = bks_cached_fp_depth(rule);
    uint64_t saved_at = slot - fp_depth;
    BKS_OPAQUE(saved_at); /* a conditional move, since a branch would be mispredicted */
    at->fp_address = fp_depth ? saved_at : at->fp_address;
    at->pc = pc;
    at->sp = cfa;
    *at->next++ = bks_pointer(pc);
    return true;
}

/* Follows the log from `cell` until it no longer matches, or a step fails. */
static BKS_ALWAYS_INLINE void replay(const bks_trace *trace, position *at,
                                     const bks_cache_cell *cell, uint64_t high, void **end) {
    for (;; cell++) {
        bks_cache_entry entry = bks_cell_load(cell);
        if (!bks_entry_matches(entry, at->pc, &trace->stamps) ||
            !step(trace, at, entry.rule, high, end))
            return;
    }
}

static BKS_ALWAYS_INLINE bks_cached_rule run(bks_trace *trace, position *at) {
    const uint64_t high = trace->window.high;
    void **const end = trace->end;
    if (!trace->at_return_address) {
        bks_cached_rule rule = bks_cache_find(&trace->stamps, bks_cache_key(at->pc, false)).rule;
        if (!rule || !step(trace, at, rule, high, end))
            return rule;
        trace->at_return_address = true;
    }

    entry_log *log = &logs[(high * UINT64_C(0x9e3779b97f4a7c15)) >> (64 - LOG_BITS)];
    size_t head = atomic_load_explicit(&log->head, memory_order_relaxed);
    bks_cache_entry entry;
    for (;;) {
        _Atomic(uint16_t) *place = &log->places[at->sp / 16 % PLACES];
        const bks_cache_cell *cell = &log->cells[atomic_load_explicit(place, memory_order_relaxed)];
        entry = bks_cell_load(cell);
        if (bks_entry_matches(entry, at->pc, &trace->stamps)) {
            if (!step(trace, at, entry.rule, high, end))
                break;
            replay(trace, at, cell + 1, high, end);
            continue;
        }
        entry = bks_cache_find(&trace->stamps, at->pc);
        if (BKS_UNLIKELY(!entry.rule))
            break;
        bks_cell_store(&log->cells[head], entry);
        atomic_store_explicit(place, (uint16_t)head, memory_order_relaxed);
        head = (head + 1) % LOG_LENGTH;
        if (!step(trace, at, entry.rule, high, end))
            break;
    }
    atomic_store_explicit(&log->head, (uint16_t)head, memory_order_relaxed);
    return entry.rule;
}

bks_cached_rule bks_trace_cached(bks_trace *trace) {
    if (!bks_window_reach(&trace->window, trace->sp) || (trace->pc & BKS_BIT(63)) || !trace->pc)
        return 0;
    position at = {trace->pc, trace->sp, trace->fp_address, trace->next};
    bks_cached_rule rule = run(trace, &at);
    trace->pc = at.pc;
    trace->sp = at.sp;
    trace->fp_address = at.fp_address;
    trace->next = at.next;
    return rule;
}
