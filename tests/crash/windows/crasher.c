/* Faults in JIT code's callee, with the crash handler installed over a filter that exits.
 * The trace goes to stderr, or as the argument says: "handle" or "foreign". */
#include <backstair/crash.h>
#include <string.h>
#include <windows.h>

#include "symbol/thunk.h"

enum { EARLIER_FILTER = 71, FOREIGN_DESCRIPTOR = 99 };

static int *volatile wild = (int *)0x18;

static void fail(void) { *wild = 1; }

static LONG WINAPI earlier(EXCEPTION_POINTERS *exception) {
    ExitProcess(exception->ExceptionRecord->ExceptionCode == EXCEPTION_ACCESS_VIOLATION
                    ? EARLIER_FILTER
                    : 1);
}

int main(int argc, char **argv) {
    bks_crash_options options = {.size = sizeof options};
    if (argc > 1)
        options.descriptor = FOREIGN_DESCRIPTOR;
    if (argc > 1 && !strcmp(argv[1], "handle"))
        options.handle = GetStdHandle(STD_OUTPUT_HANDLE);
    bks_jit *jit;
    bks_region region;
    SetUnhandledExceptionFilter(earlier);
    if (bks_jit_create(NULL, &jit, NULL) != BKS_OK ||
        thunk_commit(jit, "compiled", &region) != BKS_OK ||
        bks_crash_install_handler(&options, NULL) != BKS_OK)
        return 1;
    ((thunk_function)region.code.address)(fail);
    return 0;
}
