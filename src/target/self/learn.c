/* A trace's steps through code whose rules are not in the cache yet. */
#include "target/self/position.h"
#include "unwind/tables.h"

/* After this many, the next frame is decoded without waiting to see whether it is cached. */
enum { MISSES_IN_A_ROW = 3 };

/* Neighbouring frames mostly share a module, so it is looked up once for each run of them. */
static BKS_ALWAYS_INLINE bks_cached_rule learn(bks_trace *trace, bks_position *at, bks_pin *pin) {
    bks_module module;
    module.start = module.end = 0;
    bks_cache_entry entry = {0, 0};
    bool can_cache = false;
    for (size_t misses = 1;; misses++) {
        uint64_t address = at->pc - trace->at_return_address;
        uint64_t key = bks_cache_key(at->pc, trace->at_return_address);
        BKS_PREFETCH(bks_cache_line(trace->stamps.table, key));
        if (address - module.start >= module.end - module.start) {
            bks_registry_unpin(*pin);
            if (bks_target_pin_module(bks_target_self(), address, &module, pin) != BKS_OK)
                return 0;
            entry.stamp = trace->stamps.of[BKS_OWNER_JIT];
            can_cache = *pin || bks_stamp_of_image(&trace->stamps, address, &entry.stamp);
        }
        bks_row row;
        bks_method method;
        bks_fault ignored;
        if (bks_module_find_row(bks_target_self(), &module, at->pc, trace->at_return_address, &row,
                                &method, &ignored) != BKS_OK)
            return 0;
        entry.rule = bks_compress_row(&row, method);
        bool was_cached = entry.rule && can_cache && !bks_cache_store(&trace->stamps, key, entry);
        if (!bks_position_step(trace, at, entry.rule))
            return entry.rule;
        trace->at_return_address = true;
        if (!at->pc || (at->pc & BKS_BIT(63)) || was_cached ||
            (misses < MISSES_IN_A_ROW && bks_cache_search(&trace->stamps, at->pc).rule))
            return BKS_TRACE_GO_ON;
    }
}

bks_cached_rule bks_trace_uncached(bks_trace *trace) {
    bks_position at;
    bks_pin pin = NULL;
    bks_cached_rule rule = bks_position_begin(trace, &at) ? learn(trace, &at, &pin) : 0;
    bks_registry_unpin(pin);
    bks_position_finish(trace, &at);
    return rule;
}
