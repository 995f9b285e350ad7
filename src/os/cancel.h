/* No call of ours is a point at which a thread is cancelled. Whatever calls one of libc's holds
 * cancellation off meanwhile. Signal-safe in glibc and musl. */
#ifndef BKS_OS_CANCEL_H
#define BKS_OS_CANCEL_H

#ifdef __linux__
#include <pthread.h>
#endif

/* Returns what to pass to bks_os_allow_cancel(). */
static inline int bks_os_hold_cancel(void) {
    int before = 0;
#ifdef __linux__
    (void)pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
#endif
    return before;
}

static inline void bks_os_allow_cancel(int before) {
#ifdef __linux__
    (void)pthread_setcancelstate(before, &before);
#else
    (void)before;
#endif
}

#endif
