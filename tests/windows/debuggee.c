/* Parks a named thread under a generated frame, and prints that thread's callers as Windows sees
 * them. The main thread then answers each line of input, which shows that it runs. */
#include "windows/assembler.h"
#include "windows/check.h"

static HANDLE parked;

static void park(void *unused) {
    (void)unused;
    void *frames[32];
    printf("thread %lu", GetCurrentThreadId());
    for (int i = 0, count = system_trace(1, frames, 32); i < count; i++)
        printf(" 0x%" PRIx64, (uint64_t)(uintptr_t)frames[i]);
    printf("\n");
    SetEvent(parked);
    for (;;)
        Sleep(INFINITE);
}

static DWORD WINAPI worker(void *caller) {
    typedef HRESULT(WINAPI * set_description)(HANDLE, const wchar_t *);
    FARPROC set = GetProcAddress(GetModuleHandleW(L"kernelbase.dll"), "SetThreadDescription");
    ((set_description)(void (*)(void))set)(GetCurrentThread(), L"w\u00f6rker");
    ((caller_function)caller)(park, NULL);
    return 0;
}

int main(void) {
    const assembly code = assemble_caller();
    bks_region region = commit_assembly(create_jit(BKS_BACKING_DUAL, 0), &code, NULL);
    parked = CreateEventW(NULL, TRUE, FALSE, NULL);
    CHECK(CreateThread(NULL, 0, worker, region.code.address, 0, NULL));
    WaitForSingleObject(parked, INFINITE);
    char line[16];
    do {
        printf("ready %lu\n", GetCurrentProcessId());
        (void)fflush(stdout);
    } while (fgets(line, sizeof line, stdin));
    return 0;
}
