/* A row of this process's CPU in one word. Nearly every row fits: the CFA is the SP or the frame
 * pointer plus a constant, and registers are saved at constant distances from it.
 *
 *   63        44 43       16 15     8 7     0
 *   | CFA offset |  detail   |   FP   | flags |
 *
 * FP is how many words below the return address the frame pointer is saved, or 0 if it is not.
 * Where calls push it, the return address is the word below the CFA, and `detail` has four bits
 * like FP for each register of bks_cached_slots. Elsewhere `detail` is how many words below the CFA
 * the return address is. */
#ifndef BKS_UNWIND_CACHED_RULE_H
#define BKS_UNWIND_CACHED_RULE_H

#include <backstair/unwind.h>

#include "arch/row.h"
#include "os/self.h"

typedef uint64_t bks_cached_rule;

enum {
    BKS_CACHED_JIT = 1,       /* the cache evicts it first */
    BKS_CACHED_FROM_FP = 16,  /* the CFA counts from the frame pointer */
    BKS_CACHED_SPECIAL = 32,  /* the FP field is one of the three below */
    BKS_CACHED_COMPLETE = 64, /* it is from the host's usual tables, and has every saved register */
    BKS_CACHED_SIGNED = 128,
    BKS_CACHED_OUTERMOST = 1 << 8,
    BKS_CACHED_SIGRETURN = 2 << 8,
    BKS_CACHED_DEAD_END = 4 << 8, /* see self/dead_end.h */
    BKS_CACHED_FP_SHIFT = 8,
    BKS_CACHED_DETAIL_SHIFT = 16,
    BKS_CACHED_OFFSET_SHIFT = 44
};

/* `special` is one of the three kinds of special rule. */
static inline bool bks_cached_is(bks_cached_rule rule, uint64_t special) {
    uint64_t both = BKS_CACHED_SPECIAL | special;
    return (rule & both) == both;
}

static inline uint64_t bks_cached_offset(bks_cached_rule rule) {
    return rule >> BKS_CACHED_OFFSET_SHIFT;
}

static inline uint64_t bks_cached_detail(bks_cached_rule rule) {
    return rule % BKS_BIT(BKS_CACHED_OFFSET_SHIFT) >> BKS_CACHED_DETAIL_SHIFT;
}

/* In bytes below the CFA. */
static inline uint64_t bks_cached_return_depth(bks_cached_rule rule) {
    return 8 * (BKS_HOST_CALL_PUSHES ? 1 : bks_cached_detail(rule));
}

/* In bytes below the return address, or 0. */
static inline uint64_t bks_cached_fp_depth(bks_cached_rule rule) {
    return UINT64_C(8) * (uint8_t)(rule >> BKS_CACHED_FP_SHIFT);
}

#define BKS_HOST_METHOD (BKS_HOST_IS_WINDOWS ? BKS_METHOD_WIN64 : BKS_METHOD_DWARF)

/* Returns 0 if the row does not fit. */
bks_cached_rule bks_compress_row(const bks_row *row, bks_method method);

#endif
