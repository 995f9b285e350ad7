/* Faults in JIT code's callee, with the crash handler installed over a filter that exits. */
#include <backstair/crash.h>
#include <windows.h>

#include "symbol/thunk.h"

enum { EARLIER_FILTER = 71 };

static int *volatile wild = (int *)0x18;

static void fail(void) { *wild = 1; }

static LONG WINAPI earlier(EXCEPTION_POINTERS *exception) {
    ExitProcess(exception->ExceptionRecord->ExceptionCode == EXCEPTION_ACCESS_VIOLATION
                    ? EARLIER_FILTER
                    : 1);
}

int main(void) {
    bks_jit *jit;
    bks_region region;
    SetUnhandledExceptionFilter(earlier);
    if (bks_jit_create(NULL, &jit, NULL) != BKS_OK ||
        thunk_commit(jit, "compiled", &region) != BKS_OK ||
        bks_crash_install_handler(NULL, NULL) != BKS_OK)
        return 1;
    ((thunk_function)region.code.address)(fail);
    return 0;
}
