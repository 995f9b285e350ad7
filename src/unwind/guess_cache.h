/* Guesses of this process, in the rule cache. Signal-safe.
 *
 * Nothing tells when code without a table is replaced. So a guess is kept in two entries: the rule
 * for a PC, and the pair of that PC and the caller that the rule led to. The rule serves only when
 * it leads to such a caller again, by a frame of the same size. That is enough for a list of return
 * addresses. For an interrupted PC, and in a walk that gives registers too, a system call puts the
 * code around the PC into the key. A list's rules may also lose registers that a word has no room
 * for.
 *
 * Any commit or retire drops all guesses, since their code may have gained a table. */
#ifndef BKS_UNWIND_GUESS_CACHE_H
#define BKS_UNWIND_GUESS_CACHE_H

#include "unwind/resolve.h"

/* For a walker that is about to step to `caller` by the guess `chosen`. */
void bks_remember_guess(const bks_walker *walker, const bks_resolved *chosen,
                        const bks_frame_state *caller);

/* Returns false, and changes nothing, unless it has made one step by such a guess. */
bool bks_walker_step_by_guess(bks_walker *walker);

#endif
