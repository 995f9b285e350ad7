#include "os/unload.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "os/windows/win32.h"

static _Atomic(void (*)(void)) watcher;

static HMODULE own_image(DWORD how) {
    HMODULE image = NULL;
    (void)GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | how, (LPCWSTR)&watcher,
                             &image);
    return image;
}

/* A DLL's atexit() handlers run when it is detached, for either reason. They run in reverse order,
 * so this one follows the DLL's own. */
static void finish(void) {
    typedef BOOLEAN(NTAPI * question)(void);
    void (*handler)(void) = atomic_load(&watcher);
    if (!handler)
        return;
    question is_exiting =
        (question)bks_windows_find_function(L"ntdll.dll", "RtlDllShutdownInProgress");
    if (is_exiting && !is_exiting())
        handler();
}

BKS_ON_LOAD(watch_detach) {
    if (own_image(GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT) != GetModuleHandleW(NULL))
        (void)atexit(finish);
}

void bks_os_watch_unload(void (*handler)(void)) { atomic_store(&watcher, handler); }

void bks_os_stay_loaded(void) { (void)own_image(GET_MODULE_HANDLE_EX_FLAG_PIN); }
