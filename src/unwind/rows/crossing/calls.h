/* What the code of the images that are at hand tells of a call: above all, whether it can have led
 * to a frame. */
#ifndef BKS_UNWIND_ROWS_CROSSING_CALLS_H
#define BKS_UNWIND_ROWS_CROSSING_CALLS_H

#include "space/target.h"

/* What lies at an address. */
typedef struct bks_piece {
    enum {
        BKS_IN_NO_MODULE,
        BKS_IN_MISSING_IMAGE,
        BKS_IN_NO_FUNCTION, /* data, or code without a table entry */
        BKS_IN_FUNCTION
    } kind;
    uint64_t module;     /* its start */
    uint64_t start, end; /* of the function's table entry */
    uint64_t function;   /* the same for all entries that are chained together */
} bks_piece;

bks_piece bks_piece_at(bks_target *target, uint64_t address);

typedef enum bks_reach {
    BKS_CANNOT_REACH,
    BKS_MAY_REACH, /* it goes through a pointer */
    BKS_DOES_REACH
} bks_reach;

/* Whether a call ends at `return_address` and leads to the code at `callee`, be it through stubs,
 * imports and tail calls. All missing images count as one. Its work adds to the target's debt. */
bks_reach bks_call_reaches(bks_target *target, uint64_t return_address, uint64_t callee);

/* Whether the call that ends at `return_address` goes through a stub or a pointer, and the address
 * of `function` is taken just before it, as for one of its arguments. */
bool bks_call_is_given(bks_target *target, uint64_t return_address, uint64_t function);

/* Whether the code between the two addresses can lower the SP, as alloca does. */
bool bks_may_lower_sp(bks_target *target, uint64_t start, uint64_t end);

/* Whether a missing image or a JIT can have called the code at `callee`. */
bool bks_may_be_called_back(bks_target *target, uint64_t callee);

#endif
