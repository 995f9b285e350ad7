/* The one lock that orders all changes to this copy's JIT regions. Walks never take it. Its holder
 * cannot be cancelled, and must run no code of the user's. */
#ifndef BKS_OS_LOCK_H
#define BKS_OS_LOCK_H

#include <stdint.h>

void bks_os_lock_writers(void);
void bks_os_unlock_writers(void);

/* Tells the calling thread from the others that are alive. Never 0. */
uint64_t bks_os_thread_key(void);

#endif
