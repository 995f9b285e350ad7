/* Hearing of fork(), on hosts that have it. */
#ifndef BKS_OS_FORK_H
#define BKS_OS_FORK_H

#include "os/pages.h"

/* BEFORE is followed by one of the others. PARENT does not prove that a child was made. */
typedef enum bks_fork_phase { BKS_FORK_BEFORE, BKS_FORK_PARENT, BKS_FORK_CHILD } bks_fork_phase;

/* Has `handler` called around every fork(), with the writers' lock held. No writer runs between
 * BEFORE and the next phase. There is room for one handler. Thread-safe. */
void bks_os_watch_fork(void (*handler)(bks_fork_phase phase));

#endif
