/* Keeping a child's code apart from its parent's. On hosts without fork() these do nothing. */
#ifndef BKS_OS_FORK_H
#define BKS_OS_FORK_H

#include "os/pages.h"

typedef enum bks_fork_phase { BKS_FORK_BEFORE, BKS_FORK_PARENT, BKS_FORK_CHILD } bks_fork_phase;

/* Has `handler` called around every fork(). There is room for one, and later calls do nothing.
 * Do not hold a lock that the handler takes. Thread-safe. */
void bks_os_watch_fork(void (*handler)(bks_fork_phase phase));

/* A range of the shared part that holds data. Both are multiples of 8. */
typedef struct bks_shared_range {
    size_t offset, size;
} bks_shared_range;

/* Call at each phase. It copies `ranges` before the fork, and in the child moves both views of
 * `pages` to the copy. Returns true if it did, and then the view at `base` needs its protection
 * again. */
bool bks_os_unshare(bks_pages *pages, bks_fork_phase phase, const bks_shared_range *ranges,
                    size_t count);

#endif
