/* The one lock that orders all changes to this copy's JIT regions. Walks never take it. */
#ifndef BKS_OS_LOCK_H
#define BKS_OS_LOCK_H

void bks_os_lock_writers(void);
void bks_os_unlock_writers(void);

#endif
