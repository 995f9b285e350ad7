/* Two ways to have a trace's entries on their way from memory before its steps need them. Neither
 * changes a result. A frame may hold a guard page, so both load only from a page that a step has
 * loaded from. */
#ifndef BKS_SELF_PREFETCH_H
#define BKS_SELF_PREFETCH_H

#include "self/last_stack.h"

/* Where walks follow each other closely, the hints of frames' sizes are near the CPU. A lookahead
 * is a position a few frames beyond the trace, which moves by those hints alone. It needs the
 * return address to lie just below the CFA, so it serves only where calls push it. */
typedef struct bks_lookahead {
    uint64_t pc, sp, high;
} bks_lookahead;

/* Prefetches the entry of the lookahead's frame, and moves on. Gives its guess of the next SP. */
static BKS_ALWAYS_INLINE uint64_t bks_prefetch_next(bks_lookahead *ahead,
                                                    const bks_cache_table *table) {
    enum { NEAR_HINTS = 256, LINE_SIZE = 64 };
    BKS_PREFETCH(bks_cache_line(table, ahead->pc));
    uint64_t sp = ahead->sp + bks_hinted_size(table, ahead->pc);
    /* Large code pushes hints out of the CPU's caches between their uses, and the lookahead waits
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

/* Starts a lookahead at the frame at `sps[0]`, and stores its guesses of the next SPs after that. A
 * step must have loaded the word below `sps[0]`. */
static BKS_ALWAYS_INLINE bks_lookahead bks_prefetch_ahead(const bks_cache_table *table,
                                                          uint64_t high, uint64_t pc,
                                                          uint64_t *sps) {
    bks_lookahead ahead = {pc, sps[0], bks_min(bks_align_up(sps[0], BKS_SMALLEST_PAGE), high)};
    BKS_UNROLL
    for (size_t i = 1; i <= BKS_STACK_LOOKAHEAD; i++)
        sps[i] = bks_prefetch_next(&ahead, table);
    return ahead;
}

/* In a profiler's sample the hints are as far away as the entries. So this fetches an entry for
 * each word above `loaded` that may be a return address, all at once. Gives how far it looked. */
static BKS_ALWAYS_INLINE uint64_t bks_prefetch_nearby(const bks_cache_table *table, uint64_t loaded,
                                                      uint64_t from, uint64_t high) {
    enum { REACH = 768, FRAME_ALIGNMENT = 16, WORD = sizeof(uint64_t) };
    uint64_t end =
        bks_min(bks_min(bks_align_up(loaded + 1, BKS_SMALLEST_PAGE), high), loaded + REACH);
    uint64_t at = bks_align_up(bks_max(from, loaded), FRAME_ALIGNMENT);
    BKS_NO_UNROLL
    for (; at + FRAME_ALIGNMENT <= end; at += FRAME_ALIGNMENT) {
        uint64_t word = bks_return_address_at(at + WORD, BKS_CACHED_SIGNED);
        BKS_PREFETCH(bks_cache_line(table, word & (0 - bks_cache_may_be_code(word))));
    }
    return at;
}

#endif
