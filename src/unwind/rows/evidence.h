/* What speaks for or against a guessed row: the caller that it leads to. */
#ifndef BKS_UNWIND_ROWS_EVIDENCE_H
#define BKS_UNWIND_ROWS_EVIDENCE_H

#include "derive/path.h"
#include "unwind/rows/sources.h"

typedef enum bks_evidence {
    BKS_NO_CALLER,
    BKS_REFUTED,      /* it follows a call, whose callee cannot be this frame */
    BKS_IN_JIT,       /* it follows no call, but an interpreter may push an address and jump */
    BKS_FOLLOWS_CALL, /* and nothing more is known */
    BKS_CONFIRMED     /* the code from its callee's entry to the PC builds this very frame */
} bks_evidence;

typedef struct bks_caller {
    uint64_t pc; /* 0 if the row leads nowhere */
    uint64_t sp;
    uint64_t slot; /* where the PC lies, or 0 */
} bks_caller;

static inline bks_code_place bks_place_of(const bks_query *query) {
    bks_target *target = query->target;
    return (bks_code_place){.cpu = target->cpu,
                            .memory = &target->memory,
                            .pc = query->pc,
                            .is_return_address = query->is_return_address,
                            .effort = target->is_self ? NULL : &target->debt};
}

bks_caller bks_caller_by(const bks_walker *walker, const bks_row *row);

/* From the bytes before `caller` alone, and so neither BKS_REFUTED nor BKS_CONFIRMED. */
bks_evidence bks_examine_call_site(const bks_query *query, uint64_t caller);

/* Also follows a direct call's code towards the query's PC. *path receives what that gave, and
 * `row` its row if it has one. It is faster with a NULL `path`, and `row` is then scratch. */
bks_evidence bks_examine(const bks_query *query, bks_caller caller, bks_path *path, bks_row *row);

/* Where the call before a return address goes, if it is a direct one; or 0. */
uint64_t bks_direct_callee(bks_target *target, uint64_t return_address);

/* Where the function at the query's PC begins, by a symbol or a JIT's list; or 0. */
uint64_t bks_known_entry(const bks_query *query);

/* scan.c: searches the stack from the SP up to `limit` for this frame's return address. Returns the
 * evidence for the row that it made, which is BKS_NO_CALLER unless it is at least `least`. */
bks_evidence bks_scan_stack(const bks_query *query, uint64_t limit, bks_evidence least,
                            bks_row *row);

#endif
