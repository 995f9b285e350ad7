/* Messages wait here until the call that caused them has let go of its lock and its memory, so that
 * the user's callback may do as it likes. */
#ifndef BKS_JIT_DIAGNOSTICS_H
#define BKS_JIT_DIAGNOSTICS_H

#include <backstair/jit.h>

/* Puts a queue in the place of the options' callback, if they have one. Copies of them share it.
 * Returns false if memory runs out. */
bool bks_diagnostics_open(bks_jit_options *options);

/* Passes on what the calling thread has queued. Do not hold the writers' lock. */
void bks_diagnostics_deliver(const bks_jit_options *options);

/* Passes on what any thread has queued, and frees the queue. */
void bks_diagnostics_close(const bks_jit_options *options);

#endif
