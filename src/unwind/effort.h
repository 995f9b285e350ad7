/* Bounds the work of all walks of another target together. Each table is within its own limits, but
 * a forged one that is long, and met at each of a million frames, would take hours.
 *
 * Each step has an allowance, which real tables come nowhere near on average. What a step takes
 * beyond it is a debt, which later steps pay off. Effort counts in bytes of CFA instructions. */
#ifndef BKS_UNWIND_EFFORT_H
#define BKS_UNWIND_EFFORT_H

#include "space/target.h"

enum {
    BKS_EFFORT_ALLOWANCE = 1 << 10,
    BKS_EFFORT_MOST_DEBT = 1 << 28,
    BKS_EFFORT_OF_EXPRESSION_STEP = 4,
    BKS_EFFORT_OF_GUESS = 64, /* and more for each instruction; see derive/path.h */
    BKS_EFFORT_OF_SCANNED_WORD = 32
};

static inline void bks_effort_allow_step(bks_target *target) {
    if (!target->is_self)
        target->debt -= bks_min(target->debt, BKS_EFFORT_ALLOWANCE);
}

static inline bks_status bks_effort_spend(bks_target *target, uint64_t effort, uint64_t pc,
                                          bks_fault *fault) {
    if (target->is_self)
        return BKS_OK;
    if (target->debt + effort > BKS_EFFORT_MOST_DEBT)
        return bks_fault_set(fault, BKS_ERROR_LIMIT,
                             "the walks have run 256 MiB of unusually long unwind tables", pc);
    target->debt += effort;
    return BKS_OK;
}

#endif
