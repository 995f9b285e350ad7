/* A trace's steps through code whose rules are not in the cache yet. */
#include "self/position.h"
#include "unwind/resolve.h"

/* After this many, the next frame is decoded without waiting to see whether it is cached. */
enum { MISSES_IN_A_ROW = 3 };

static BKS_ALWAYS_INLINE bks_cached_rule learn(bks_trace *trace, bks_position *at, bks_code *code) {
    for (size_t misses = 1;; misses++) {
        BKS_PREFETCH(
            bks_cache_line(trace->stamps.table, bks_cache_key(at->pc, trace->at_return_address)));
        bks_resolved found;
        if (bks_resolve_pc(bks_target_self(), at->pc, trace->at_return_address, &trace->stamps,
                           code, &found) != BKS_OK)
            return 0;
        if (!bks_position_step(trace, at, found.rule))
            return found.rule;
        trace->at_return_address = true;
        if (!at->pc || (at->pc & BKS_BIT(63)) || found.was_cached ||
            (misses < MISSES_IN_A_ROW && bks_cache_search(&trace->stamps, at->pc).rule))
            return BKS_TRACE_GO_ON;
    }
}

bks_cached_rule bks_trace_uncached(bks_trace *trace) {
    bks_position at;
    bks_code code;
    bks_code_init(&code);
    bks_cached_rule rule = bks_position_begin(trace, &at) ? learn(trace, &at, &code) : 0;
    bks_registry_unpin(code.origin.pin);
    bks_position_finish(trace, &at);
    return rule;
}
