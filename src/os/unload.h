/* A plug-in with its own copy of the library may be unloaded. Do not hold the writers' lock.
 * Thread-safe. */
#ifndef BKS_OS_UNLOAD_H
#define BKS_OS_UNLOAD_H

/* Has `handler` called when this copy is unloaded, after the plug-in's own destructors, but not
 * when the process exits. There is room for one. */
void bks_os_watch_unload(void (*handler)(void));

/* Keeps this copy loaded from now on, because the system has been given its functions. */
void bks_os_stay_loaded(void);

#endif
