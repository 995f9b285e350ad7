/* What the sources for code without tables share: looks at the instructions around an address. */
#ifndef BKS_UNWIND_ROWS_KNOWN_CODE_H
#define BKS_UNWIND_ROWS_KNOWN_CODE_H

#include "arch/stubs.h"
#include "unwind/rows/sources.h"

/* The first of `stubs` that `pc` can be in, or NULL. *start, unless NULL, receives its address. */
const bks_stub *bks_match_code(bks_target *target, uint64_t pc, bool is_return_address,
                               const bks_stub *stubs, size_t count, uint64_t *start);

/* Whether the PC is in Linux's signal trampoline, whose frame has a known layout. */
bool bks_at_sigreturn(const bks_query *query);
void bks_sigreturn_row(const bks_query *query, bks_row *row);

/* The row of code that has pushed this many bytes since it was called, and saved nothing. */
void bks_frameless_row(const bks_query *query, unsigned pushed, bks_row *row);

/* That row, if a function that keeps a frame pointer has not yet set it, or no longer has it. */
bool bks_frame_edge_row(const bks_query *query, bks_row *row);

/* The caller's PC by `row`, or 0. */
uint64_t bks_peek_caller(const bks_walker *walker, const bks_row *row);

/* Whether `pc` can be a return address. Code that a dump left out gets the benefit of the doubt. */
bool bks_follows_call(bks_target *target, uint64_t pc);

/* Whether nothing can have run at the PC. The frame pointer is then still the caller's, and
 * following it would skip the very function that made the call. */
bool bks_at_wild_call(const bks_query *query);

/* Where a frame record may lie anywhere in its frame, the chain gives only the least that the
 * caller's SP can be. If the caller's table says where its own record is, that gives the SP. */
void bks_correct_guessed_sp(const bks_walker *walker, bks_frame_state *caller);

#endif
