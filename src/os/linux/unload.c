/* dlclose() and exit() both run destructors, but in another order with the handlers of atexit().
 * exit() runs those first. dlclose() leaves them to the compiler's own destructor, which follows
 * the ordinary ones and precedes those with a priority. */
#include "os/unload.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "os/linux/loader.h"

static _Atomic(void (*)(void)) watcher;
static bool is_exiting, is_unloading;

static void note_exit(void) { is_exiting = true; }

void bks_os_watch_unload(void (*handler)(void)) {
    if (!atomic_exchange(&watcher, handler) &&
        (!bks_own_unloadable_name() || atexit(note_exit) != 0))
        note_exit();
}

__attribute__((destructor)) static void tell_unload_from_exit(void) { is_unloading = !is_exiting; }

__attribute__((destructor(101))) static void finish(void) {
    void (*handler)(void) = atomic_load(&watcher);
    if (handler && is_unloading)
        handler();
}
