/* Rows for code that has no table. Each function returns false if it does not apply. */
#ifndef BKS_UNWIND_FALLBACK_H
#define BKS_UNWIND_FALLBACK_H

#include "unwind/walker.h"

/* A PLT entry, signal trampoline or fiber start, known by its instructions. */
bool bks_stub_row(const bks_walker *walker, bks_row *row);

/* Whether the PC is in Linux's signal trampoline, whose frame has a known layout. */
bool bks_at_sigreturn(const bks_walker *walker);

/* Whether nothing can have run at the PC. The frame pointer is then still the caller's, and
 * following it would skip the very function that made the call. */
bool bks_at_wild_call(const bks_walker *walker, bool in_module);

/* Whether `pc` can be a return address. Code that a dump left out gets the benefit of the doubt. */
bool bks_follows_call(bks_target *target, uint64_t pc);

/* A call that went to an address where there is no code. */
bool bks_wild_call_row(const bks_walker *walker, bks_row *row);

/* The frame-pointer chain. Unless it is `promised`, the frame has to look right. */
bool bks_frame_pointer_row(const bks_walker *walker, bool promised, bks_row *row);

/* On AArch64 a frame record may lie anywhere in its frame, so the chain gives only the least that
 * the caller's SP can be. If the caller's table says where its own record is, that gives the SP. */
void bks_correct_guessed_sp(const bks_walker *walker, bks_frame_state *caller);

#endif
