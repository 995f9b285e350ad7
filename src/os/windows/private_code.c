/* Windows cannot replace a page, so the other threads are stopped while it is writable. */
#include "os/private_code.h"

#include <stdlib.h>

#include "os/windows/win32.h"

enum { MAX_THREADS = 1 << 16 };

typedef LONG(NTAPI *get_next_thread)(HANDLE process, HANDLE thread, ACCESS_MASK access,
                                     ULONG attributes, ULONG flags, HANDLE *next);

bks_status bks_os_fill_private(void *address, const void *bytes, size_t size, bks_access access,
                               bks_error *error) {
    return bks_os_swap_private(address, bytes, size, access, error);
}

/* A stopped thread may hold the heap's lock, so nothing from here to resume_others() allocates. New
 * threads join the end of the list. Reading a context waits until the thread has really stopped. */
static size_t suspend_others(get_next_thread next, HANDLE *threads) {
    const ACCESS_MASK access =
        THREAD_SUSPEND_RESUME | THREAD_GET_CONTEXT | THREAD_QUERY_LIMITED_INFORMATION;
    size_t count = 0;
    for (HANDLE thread = NULL;
         count < MAX_THREADS && next(GetCurrentProcess(), thread, access, 0, 0, &thread) >= 0;) {
        threads[count++] = thread;
        CONTEXT context = {.ContextFlags = CONTEXT_CONTROL};
        if (GetThreadId(thread) != GetCurrentThreadId() && SuspendThread(thread) != (DWORD)-1)
            (void)GetThreadContext(thread, &context);
    }
    return count;
}

static void resume_others(const HANDLE *threads, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (GetThreadId(threads[i]) != GetCurrentThreadId())
            (void)ResumeThread(threads[i]);
        (void)CloseHandle(threads[i]);
    }
}

/* Gives a Windows error code, or 0. */
static DWORD write_protected(void *address, const void *bytes, size_t size) {
    DWORD protection;
    if (!VirtualProtect(address, size, PAGE_READWRITE, &protection))
        return GetLastError();
    memcpy(address, bytes, size);
    return VirtualProtect(address, size, protection, &protection) ? 0 : GetLastError();
}

bks_status bks_os_swap_private(void *address, const void *bytes, size_t size, bks_access access,
                               bks_error *error) {
    (void)access;
    get_next_thread next =
        (get_next_thread)bks_windows_find_function(L"ntdll.dll", "NtGetNextThread");
    if (!next)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "this system cannot list a process's threads");
    HANDLE *threads = malloc(MAX_THREADS * sizeof *threads);
    if (!threads)
        return bks_fail_no_memory(error);
    size_t count = suspend_others(next, threads);
    DWORD cause = count < MAX_THREADS ? write_protected(address, bytes, size) : ERROR_TOO_MANY_TCBS;
    resume_others(threads, count);
    free((void *)threads);
    return cause ? bks_fail_win32(error, cause, "cannot change the code at %p", address) : BKS_OK;
}
