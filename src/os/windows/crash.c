#include "os/crash.h"

#include <io.h>
#include <windows.h>

#include "os/unload.h"

enum { SPARE_STACK_SIZE = 64 * 1024 };

static LPTOP_LEVEL_EXCEPTION_FILTER earlier;
static void (*reporter)(const bks_os_crash *crash);
static SRWLOCK reporting = SRWLOCK_INIT;

void bks_os_write_fully(int descriptor, const char *bytes, size_t size) {
    HANDLE file = (HANDLE)_get_osfhandle(descriptor);
    DWORD written;
    while (size && WriteFile(file, bytes, (DWORD)size, &written, NULL) && written) {
        bytes += written;
        size -= written;
    }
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
