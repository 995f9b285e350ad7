/* A trace's step by a cached rule. */
#ifndef BKS_SELF_POSITION_H
#define BKS_SELF_POSITION_H

#include "self/trace.h"

/* The part of a trace that changes at each step, for the compiler to keep in registers. */
typedef struct bks_position {
    uint64_t pc, sp, fp_address;
    void **next;
} bks_position;

/* Returns false if the trace's frame is not one that these steps can start from. */
static inline bool bks_position_begin(bks_trace *trace, bks_position *at) {
    *at = (bks_position){trace->pc, trace->sp, trace->fp_address, trace->next};
    return trace->pc && !(trace->pc & BKS_BIT(63)) &&
           (bks_window_holds(trace->window, trace->sp) ||
            bks_window_reach(&trace->window, trace->sp));
}

static inline void bks_position_finish(bks_trace *trace, const bks_position *at) {
    trace->pc = at->pc;
    trace->sp = at->sp;
    trace->fp_address = at->fp_address;
    trace->next = at->next;
}

static inline bool bks_trace_load_fp(const bks_trace *trace, uint64_t address, uint64_t *fp) {
    if (!bks_window_holds(trace->window, address) && address != bks_address(&trace->fp))
        return false;
    *fp = bks_window_load(address);
    return true;
}

static inline uint64_t bks_return_address_at(uint64_t slot, bks_cached_rule rule) {
    uint64_t word = bks_window_load(slot);
    return BKS_HOST_SIGNS_RETURNS && (rule & BKS_CACHED_SIGNED) ? bks_os_strip_signature(word)
                                                                : word;
}

enum { BKS_CACHED_NOT_FROM_SP = BKS_CACHED_FROM_FP | BKS_CACHED_SPECIAL };

/* Returns false unless the step is ordinary and stays within the window. The SP is in the window,
 * and a rule keeps the return address between the SP and the CFA, so that covers its load. */
static BKS_ALWAYS_INLINE bool bks_position_find_cfa(const bks_trace *trace, const bks_position *at,
                                                    bks_cached_rule rule, uint64_t *cfa) {
    uint64_t base = at->sp;
    if (BKS_UNLIKELY(!rule || (rule & BKS_CACHED_NOT_FROM_SP)) &&
        (!(rule & BKS_CACHED_FROM_FP) || !bks_trace_load_fp(trace, at->fp_address, &base) ||
         base < at->sp || base > trace->window.high))
        return false;
    *cfa = base + bks_cached_offset(rule);
    return *cfa <= trace->window.high;
}

/* There must be room. */
static BKS_ALWAYS_INLINE void bks_position_move(bks_position *at, bks_cached_rule rule,
                                                uint64_t cfa) {
    uint64_t slot = cfa - bks_cached_return_depth(rule);
    uint64_t fp_depth = bks_cached_fp_depth(rule);
    uint64_t saved_at = slot - fp_depth;
    BKS_OPAQUE(saved_at); /* a conditional move, since a branch would be mispredicted */
    at->fp_address = fp_depth ? saved_at : at->fp_address;
    at->pc = bks_return_address_at(slot, rule);
    at->sp = cfa;
    *at->next++ = bks_pointer(at->pc);
}

static BKS_ALWAYS_INLINE bool bks_position_step(const bks_trace *trace, bks_position *at,
                                                bks_cached_rule rule) {
    uint64_t cfa;
    if (at->next == trace->end || !bks_position_find_cfa(trace, at, rule, &cfa))
        return false;
    bks_position_move(at, rule, cfa);
    return true;
}

#endif
