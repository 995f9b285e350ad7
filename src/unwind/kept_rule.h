/* Steps in another target by packed rules, which its space keeps (see space/rule_store.h). */
#ifndef BKS_UNWIND_KEPT_RULE_H
#define BKS_UNWIND_KEPT_RULE_H

#include "unwind/walker.h"

/* What a rule makes of the walker's frame. */
typedef struct bks_kept_step {
    bks_cached_rule rule;
    uint64_t pc, sp;
    uint64_t slot; /* where the PC is stored */
} bks_kept_step;

/* Returns false if there is no such rule for the walker's PC, or the step is in any way unusual.
 * The walker stays as it is. */
bool bks_plan_kept_step(const bks_walker *walker, bks_kept_step *step);

#endif
