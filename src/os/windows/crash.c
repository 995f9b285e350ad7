#include "os/crash.h"

#include <io.h>
#include <stdlib.h>
#include <windows.h>

#include "os/unload.h"

enum { SPARE_STACK_SIZE = 64 * 1024 };

static LPTOP_LEVEL_EXCEPTION_FILTER earlier;
static void (*reporter)(const bks_os_crash *crash);
static SRWLOCK reporting = SRWLOCK_INIT;

#ifdef _UCRT
static void ignore_parameter(const wchar_t *expression, const wchar_t *function,
                             const wchar_t *file, unsigned line, uintptr_t reserved) {
    (void)expression, (void)function, (void)file, (void)line, (void)reserved;
}

/* By default this runtime ends the process if it does not know the descriptor. */
static HANDLE handle_of(int descriptor) {
    _invalid_parameter_handler before =
        _set_thread_local_invalid_parameter_handler(ignore_parameter);
    HANDLE file = (HANDLE)_get_osfhandle(descriptor);
    (void)_set_thread_local_invalid_parameter_handler(before);
    return file;
}
#else
static HANDLE handle_of(int descriptor) { return (HANDLE)_get_osfhandle(descriptor); }
#endif

/* Returns false if the handle is no file's. */
static bool write_to(HANDLE file, const char *bytes, size_t size) {
    for (DWORD written = 1; size && written; bytes += written, size -= written)
        if (!WriteFile(file, bytes, (DWORD)size, &written, NULL))
            return GetLastError() != ERROR_INVALID_HANDLE;
    return true;
}

void bks_os_write_fully(void *handle, int descriptor, const char *bytes, size_t size) {
    DWORD saved = GetLastError();
    if (!write_to(handle ? handle : handle_of(descriptor), bytes, size))
        (void)write_to(GetStdHandle(STD_ERROR_HANDLE), bytes, size);
    SetLastError(saved);
}

static LONG WINAPI filter(EXCEPTION_POINTERS *exception) {
    const EXCEPTION_RECORD *record = exception->ExceptionRecord;
    bool is_access = record->ExceptionCode == EXCEPTION_ACCESS_VIOLATION;
    AcquireSRWLockExclusive(&reporting);
    reporter(&(bks_os_crash){is_access ? "access violation" : NULL, record->ExceptionCode,
                             GetCurrentThreadId(), is_access && record->NumberParameters > 1,
                             record->ExceptionInformation[1], exception->ContextRecord});
    ReleaseSRWLockExclusive(&reporting);
    return earlier ? earlier(exception) : EXCEPTION_CONTINUE_SEARCH;
}

bks_status bks_os_catch_crashes(void (*report)(const bks_os_crash *crash), bks_error *error) {
    (void)error;
    if (!reporter) {
        bks_os_stay_loaded();
        reporter = report;
        earlier = SetUnhandledExceptionFilter(filter);
    }
    return BKS_OK;
}

bks_status bks_os_prepare_crash_stack(bks_error *error) {
    ULONG size = SPARE_STACK_SIZE;
    if (SetThreadStackGuarantee(&size))
        return BKS_OK;
    return bks_fail(error, BKS_ERROR_SYSTEM, "cannot set aside stack for the crash handler");
}
