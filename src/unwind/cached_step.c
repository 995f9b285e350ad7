/* A cursor's step by a cached rule. It gives what the evaluator would give for the rule's row. */
#include "unwind/walker.h"

/* Without a branch: which registers a frame saves is as good as random. */
static BKS_ALWAYS_INLINE uint64_t move_slot(bks_frame_state *frame, unsigned slot,
                                            uint64_t return_slot, uint64_t depth) {
    uint64_t saved = 0 - (uint64_t)(depth != 0);
    frame->words[slot] ^= (frame->words[slot] ^ (return_slot - depth)) & saved;
    return saved & BKS_BIT(slot);
}

static BKS_ALWAYS_INLINE void move(bks_walker *walker, bks_cached_rule rule, uint64_t cfa,
                                   uint64_t pc) {
    const bks_cpu *cpu = &BKS_HOST_CPU;
    bks_frame_state *frame = &walker->frame;
    uint64_t return_slot = cfa - bks_cached_return_depth(rule);
    uint64_t saved = move_slot(frame, BKS_HOST_FP, return_slot, bks_cached_fp_depth(rule));
    BKS_UNROLL
    for (int i = 0; i < BKS_CACHED_SLOT_COUNT; i++)
        saved |= move_slot(frame, bks_cached_slots[i], return_slot,
                           8 * (bks_cached_detail(rule) >> (4 * i) & 15));
    saved |= BKS_BIT(BKS_HOST_PC);
    frame->known = (frame->known & cpu->preserved) | saved | BKS_BIT(BKS_HOST_SP);
    frame->saved = (frame->saved & cpu->preserved) | saved;
    frame->words[BKS_HOST_PC] = return_slot;
    frame->words[BKS_HOST_SP] = frame->sp = cfa;
    if (BKS_HOST_SIGNS_RETURNS)
        walker->callee = bks_walker_address(walker);
    frame->pc = pc;
    walker->at_return_address = true;
    walker->method = BKS_HOST_METHOD;
    walker->left_jit = rule & BKS_CACHED_JIT;
    walker->stop = BKS_STOP_NONE;
}

void bks_walker_move_by_rule(bks_walker *walker, bks_cached_rule rule, uint64_t cfa, uint64_t pc) {
    /* In another target, the crossing of a missing image needs it on every CPU. */
    walker->callee = bks_walker_address(walker);
    move(walker, rule, cfa, pc);
}

static bool reach(bks_walker *walker, uint64_t address) {
    bks_window *window = &walker->window;
    if (walker->flags & BKS_WALK_CHECK_PAGES)
        return bks_window_probe(window, address) ||
               (bks_window_enter_frame(window, walker->frame.sp) &&
                (bks_window_holds(*window, address) || bks_window_probe(window, address)));
    return bks_window_reach(window, address) ||
           (bks_window_enter_frame(window, walker->frame.sp) && bks_window_reach(window, address));
}

static BKS_ALWAYS_INLINE bool step_by(bks_walker *walker, bks_cached_rule rule) {
    uint64_t cfa;
    if (walker->stop == BKS_STOP_NO_REGISTERS || !bks_walker_cfa_by_rule(walker, rule, &cfa))
        return false;
    uint64_t return_slot = cfa - bks_cached_return_depth(rule);
    if (cfa <= walker->frame.sp ||
        (!bks_window_holds(walker->window, return_slot) && !reach(walker, return_slot)))
        return false;
    uint64_t pc = bks_window_load(return_slot);
    if (BKS_HOST_SIGNS_RETURNS && (rule & BKS_CACHED_SIGNED))
        pc = bks_strip_signature(walker->target, pc);
    if (!pc)
        return false;

    move(walker, rule, cfa, pc);
    return true;
}

bool bks_walker_step_cached(bks_walker *walker) {
    uint64_t key = bks_cache_key(walker->frame.pc, walker->at_return_address);
    bks_cached_rule rule = bks_cache_find(&walker->stamps, key).rule;
    return (rule & BKS_CACHED_COMPLETE) && step_by(walker, rule);
}

bool bks_walker_step_by_rule(bks_walker *walker, bks_cached_rule rule) {
    return step_by(walker, rule);
}
