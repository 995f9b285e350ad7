/* The fast path.
 *
 * A step through the cache is a chain of loads: the return address, its rule, the next return
 * address. But most of a stack is as it was on the last walk, so each thread logs the entries that
 * it uses, in order. Replaying the log needs no lookup, and lets the loads of many frames overlap.
 * The log holds copies of cache entries, which are checked like any other: a thread or a signal
 * handler that scribbles on it can only make it useless. */
#include "target/self/trace.h"

#include "unwind/tables.h"

enum { LOG_BITS = 6, LOG_LENGTH = 256, PLACES = 512, RETRY_PERIOD = 64, RETRY_WALKS = 4 };

typedef struct entry_log {
    /* The last cell stays empty, and ends a replay that runs off the end. */
    _Alignas(64) bks_cache_cell cells[LOG_LENGTH + 1];
    _Atomic(uint8_t) head;
    _Atomic(uint8_t) futile; /* walks since one that replayed much */
    /* By SP: the low bits of that frame's PC, above the index of its cell. */
    _Atomic(uint32_t) places[PLACES];
} entry_log;

static entry_log logs[1 << LOG_BITS];

/* The part of a trace that changes at each step, for the compiler to keep in registers. */
typedef struct position {
    uint64_t pc, sp, fp_address;
    void **next;
} position;

/* The SP is within the window, and a rule keeps the return address between the SP and the CFA, so
 * one comparison covers the load. */
static BKS_ALWAYS_INLINE bool step_to(const bks_trace *trace, position *at, bks_cached_rule rule,
                                      uint64_t cfa) {
    if (BKS_UNLIKELY(cfa > trace->window.high || at->next == trace->end))
        return false;
    uint64_t slot = cfa - bks_cached_return_depth(rule);
    at->pc = bks_window_load(slot);
    if (!BKS_HOST_IS_X86 && (rule & BKS_CACHED_SIGNED))
        at->pc = bks_os_strip_signature(at->pc);
    uint64_t fp_depth = bks_cached_fp_depth(rule);
    uint64_t saved_at = slot - fp_depth;
    BKS_OPAQUE(saved_at); /* a conditional move, since a branch would be mispredicted */
    at->fp_address = fp_depth ? saved_at : at->fp_address;
    at->sp = cfa;
    *at->next++ = bks_pointer(at->pc);
    return true;
}

static BKS_ALWAYS_INLINE bool step(const bks_trace *trace, position *at, bks_cached_rule rule) {
    uint64_t base = at->sp;
    if (BKS_UNLIKELY(rule & (BKS_CACHED_FROM_FP | BKS_CACHED_SPECIAL))) {
        if ((rule & BKS_CACHED_SPECIAL) || (!bks_window_holds(trace->window, at->fp_address) &&
                                            at->fp_address != bks_address(&trace->fp)))
            return false;
        base = bks_window_load(at->fp_address);
        if (base < at->sp || base > trace->window.high)
            return false;
    }
    return step_to(trace, at, rule, base + bks_cached_offset(rule));
}

/* Follows the log from `cell` while it matches. Returns true if it is a step that fails, and then
 * gives that frame's entry. */
static BKS_ALWAYS_INLINE bool replay(bks_trace *trace, position *at, const bks_cache_cell *cell,
                                     bks_cache_entry *entry) {
    for (;; cell++) {
        *entry = bks_cell_load(cell);
        if (BKS_UNLIKELY(!bks_entry_matches(*entry, at->pc, &trace->stamps)) &&
            !(bks_entry_awaits_image(*entry, &trace->stamps) &&
              bks_cache_confirm_entry(&trace->stamps, *entry, at->pc)))
            return false;
        if (!step(trace, at, entry->rule))
            return true;
    }
}

/* Gives the frame's entry, whose rule is 0 on a miss, and returns whether it could step. */
static BKS_ALWAYS_INLINE bool look_up_and_step(bks_trace *trace, const bks_cache_table *table,
                                               position *at, bks_cache_entry *entry) {
    const uint64_t shape =
        UINT64_MAX << BKS_CACHED_OFFSET_SHIFT | BKS_CACHED_FROM_FP | BKS_CACHED_SPECIAL;
    size_t hash = bks_cache_hash(table, at->pc);
    size_t hint = atomic_load_explicit(bks_cache_hint(table, at->pc), memory_order_relaxed);
    *entry = bks_cell_load(bks_cache_way(table, hash, hint % BKS_HINT_WAYS));
    if (BKS_UNLIKELY(!bks_entry_matches(*entry, at->pc, &trace->stamps)))
        *entry = bks_cache_search(&trace->stamps, at->pc);
    else if (BKS_LIKELY((entry->rule & shape) == bks_hinted_size(hint) << BKS_CACHED_OFFSET_SHIFT &&
                        entry->rule)) {
        BKS_OPAQUE(hint); /* or the compiler would use the rule, which comes later */
        return step_to(trace, at, entry->rule, at->sp + bks_hinted_size(hint));
    }
    return entry->rule && step(trace, at, entry->rule);
}

static BKS_ALWAYS_INLINE bks_cached_rule run_with_log(bks_trace *trace, position *at,
                                                      entry_log *log) {
    const bks_cache_table table = *trace->stamps.table;
    void **first = at->next;
    size_t head = atomic_load_explicit(&log->head, memory_order_relaxed);
    size_t first_head = head;
    bks_cache_entry entry;
    for (bool stepped = true; stepped;) {
        _Atomic(uint32_t) *place = &log->places[at->sp / 16 % PLACES];
        uint32_t tag = (uint32_t)at->pc * LOG_LENGTH;
        uint32_t index = atomic_load_explicit(place, memory_order_relaxed) ^ tag;
        if (index < LOG_LENGTH) {
            uint64_t sp = at->sp;
            if (replay(trace, at, &log->cells[index], &entry))
                break;
            if (at->sp != sp)
                continue;
        }
        stepped = look_up_and_step(trace, &table, at, &entry);
        bks_cell_store(&log->cells[head % LOG_LENGTH], entry);
        atomic_store_explicit(place, tag | (uint32_t)(head++ % LOG_LENGTH), memory_order_relaxed);
    }
    atomic_store_explicit(&log->head, (uint8_t)head, memory_order_relaxed);
    if (4 * (head - first_head) < 3 * (size_t)(at->next - first))
        atomic_store_explicit(&log->futile, 0, memory_order_relaxed);
    return entry.rule;
}

static BKS_ALWAYS_INLINE bks_cached_rule run(bks_trace *trace, position *at) {
    if (!trace->at_return_address) {
        bks_cached_rule rule = bks_cache_find(&trace->stamps, bks_cache_key(at->pc, false)).rule;
        if (!rule || !step(trace, at, rule))
            return rule;
        trace->at_return_address = true;
    }

    /* Where stacks do not repeat, the log is only a cost, so it is tried just now and then. */
    entry_log *log = &logs[(trace->window.high * UINT64_C(0x9e3779b97f4a7c15)) >> (64 - LOG_BITS)];
    BKS_OPAQUE(log);
    uint8_t futile = atomic_load_explicit(&log->futile, memory_order_relaxed);
    atomic_store_explicit(&log->futile, (uint8_t)(futile + 1), memory_order_relaxed);
    if (futile % RETRY_PERIOD < RETRY_WALKS)
        return run_with_log(trace, at, log);
    const bks_cache_table table = *trace->stamps.table;
    bks_cache_entry entry;
    while (look_up_and_step(trace, &table, at, &entry))
        ;
    return entry.rule;
}

/* Neighbouring frames mostly share a module, so it is looked up once for each run of them. */
static BKS_ALWAYS_INLINE bks_cached_rule learn(bks_trace *trace, position *at, bks_pin *pin) {
    bks_module module = {0};
    size_t owner = 0;
    bool can_cache = false;
    for (;; trace->at_return_address = true) {
        uint64_t address = at->pc - trace->at_return_address;
        if (address - module.start >= module.end - module.start) {
            bks_registry_unpin(*pin);
            if (bks_target_pin_module(bks_target_self(), address, &module, pin) != BKS_OK)
                return 0;
            owner = BKS_OWNER_JIT;
            can_cache = *pin || bks_cache_confirm_image(&trace->stamps, address, &owner);
        }
        bks_row row;
        bks_method method;
        bks_fault ignored;
        if (bks_module_find_row(bks_target_self(), &module, at->pc, trace->at_return_address, &row,
                                &method, &ignored) != BKS_OK)
            return 0;
        bks_cached_rule rule = bks_compress_row(&row, method);
        if (rule && can_cache)
            bks_cache_store(&trace->stamps, bks_cache_key(at->pc, trace->at_return_address), owner,
                            rule);
        if (!rule || !step(trace, at, rule))
            return rule;
        if (!at->pc || (at->pc & BKS_BIT(63)) || bks_cache_find(&trace->stamps, at->pc).rule) {
            trace->at_return_address = true;
            return BKS_TRACE_GO_ON;
        }
    }
}

static bool begin(bks_trace *trace, position *at) {
    *at = (position){trace->pc, trace->sp, trace->fp_address, trace->next};
    return trace->pc && !(trace->pc & BKS_BIT(63)) &&
           (bks_window_holds(trace->window, trace->sp) ||
            bks_window_reach(&trace->window, trace->sp));
}

static void finish(bks_trace *trace, const position *at) {
    trace->pc = at->pc;
    trace->sp = at->sp;
    trace->fp_address = at->fp_address;
    trace->next = at->next;
}

bks_cached_rule bks_trace_cached(bks_trace *trace) {
    position at;
    bks_cached_rule rule = begin(trace, &at) ? run(trace, &at) : 0;
    finish(trace, &at);
    return rule;
}

bks_cached_rule bks_trace_uncached(bks_trace *trace) {
    position at;
    bks_pin pin = NULL;
    bks_cached_rule rule = begin(trace, &at) ? learn(trace, &at, &pin) : 0;
    bks_registry_unpin(pin);
    finish(trace, &at);
    return rule;
}
