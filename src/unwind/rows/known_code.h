/* What the sources for code without tables share: looks at the instructions around an address. */
#ifndef BKS_UNWIND_ROWS_KNOWN_CODE_H
#define BKS_UNWIND_ROWS_KNOWN_CODE_H

#include "arch/stubs.h"
#include "unwind/rows/sources.h"

/* The first of `stubs` that `pc` can be in, or NULL. *start, unless NULL, receives its address. */
const bks_stub *bks_match_code(bks_target *target, uint64_t pc, bool is_return_address,
                               const bks_stub *stubs, size_t count, uint64_t *start);

/* The same among all the stubs of the target's CPU. */
static inline const bks_stub *bks_stub_at(bks_target *target, uint64_t pc, bool is_return_address,
                                          uint64_t *start) {
    const bks_known_code *known = target->cpu->known_code;
    return bks_match_code(target, pc, is_return_address, known->stubs, known->stub_count, start);
}

/* The row of code that has pushed this many bytes since it was called, and saved nothing. */
void bks_frameless_row(const bks_query *query, unsigned pushed, bks_row *row);

/* Whether `pc` can be a return address. Code that a dump left out gets the benefit of the doubt. */
bool bks_follows_call(bks_target *target, uint64_t pc);

/* stub.c */

/* Whether the PC is in Linux's signal trampoline, whose frame has a known layout. */
bool bks_at_sigreturn(const bks_query *query);

/* Whether it is where makecontext() has a fiber's first function return to. */
bool bks_at_fiber_start(const bks_query *query);
void bks_sigreturn_row(const bks_query *query, bks_row *row);

/* wild_call.c */

/* Whether nothing can have run at the PC. The frame pointer is then still the caller's, and
 * following it would skip the very function that made the call. */
bool bks_at_wild_call(const bks_query *query);

/* Whether an interrupted PC in no module is also in a register, as after a call through that. */
bool bks_register_holds_pc(const bks_query *query);

/* The row of a function that has only just been called, if it leads to a caller. */
bks_row_finder bks_wild_call_row;

#endif
