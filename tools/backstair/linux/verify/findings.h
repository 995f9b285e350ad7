/* The places where the unwinder and the shadow stack disagreed, each kept once. */
#ifndef BACKSTAIR_VERIFY_FINDINGS_H
#define BACKSTAIR_VERIFY_FINDINGS_H

#include <backstair/symbol.h>

#include "base/array.h"

typedef struct finding {
    uint64_t pc;
    uint64_t owner; /* tells apart code that had the same address */
    char *place;    /* function+offset */
    char *problem;
    bool is_wrong;  /* rather than a native function that merely lacks a table */
    size_t charges; /* calls that showed it and have not been excused */
} finding;

/* Pointers to findings. Start from {0}. */
typedef bks_writer finding_set;

static inline size_t findings_count(const finding_set *set) {
    return BKS_ITEM_COUNT(*set, finding *);
}

finding *findings_find(const finding_set *all, uint64_t pc, uint64_t owner);

/* `symbol` describes the code at `pc`, and may be NULL. */
finding *findings_add(finding_set *all, uint64_t pc, uint64_t owner, const bks_symbol *symbol,
                      const char *problem, bool is_wrong);

/* Counts `item` once against the call that `charges` belongs to. */
void findings_charge(finding_set *charges, finding *item);

/* longjmp(), swapcontext() and a throw rebuild the registers of another frame, so on their way out
 * their tables rightly describe that frame instead of their caller's. */
void findings_excuse(finding_set *charges);

/* Prints those that stand, and returns how many are wrong. */
size_t findings_report(const finding_set *all);

void findings_deinit(finding_set *all);

#endif
