#include <backstair/unwind.h>

#include "os/windows/context.h"
#include "target/process/windows/process.h"

#include <tlhelp32.h>

enum { MAX_ROUNDS = 16, MAX_FRAMES = 1 << 20, PAGE = 4096, LARGEST_KEPT_FRAME = 1 << 20 };

static bool is_listed(const bks_process *process, DWORD id) {
    BKS_FOR_EACH (bks_process_thread, each, process->threads)
        if (each->thread.id == id)
            return true;
    return false;
}

static char *name_of(bks_process *process, HANDLE thread) {
    typedef HRESULT(WINAPI * get_description)(HANDLE, wchar_t **);
    bks_windows_function get = bks_windows_find_function(L"kernelbase.dll", "GetThreadDescription");
    wchar_t *wide = NULL;
    if (!get || FAILED(((get_description)get)(thread, &wide)))
        return NULL;
    char *name = NULL;
    if (wide && *wide && !(name = bks_windows_narrow(wide, -1)))
        process->is_starved = true;
    LocalFree(wide);
    return name;
}

/* A thread that has ended since it was listed is left out. One that we may not open is listed
 * without registers. */
static void suspend(bks_process *process, DWORD id) {
    HANDLE handle = OpenThread(
        THREAD_SUSPEND_RESUME | THREAD_GET_CONTEXT | THREAD_QUERY_INFORMATION, FALSE, id);
    if (!handle && GetLastError() != ERROR_ACCESS_DENIED)
        return;
    if (handle &&
        (GetProcessIdOfThread(handle) != process->id || SuspendThread(handle) == (DWORD)-1)) {
        CloseHandle(handle);
        return;
    }
    const bks_process_thread added = {.thread = {.size = sizeof(bks_thread), .id = id},
                                      .handle = handle};
    bks_write_bytes(&process->threads, &added, sizeof added);
    if (handle && process->threads.failed) {
        ResumeThread(handle);
        CloseHandle(handle);
    }
}

static bks_status suspend_new_threads(bks_process *process, bks_error *error) {
    HANDLE list = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
    if (list == INVALID_HANDLE_VALUE)
        return bks_fail_win32(error, GetLastError(), "cannot list the threads of process %lu",
                              process->id);
    THREADENTRY32 entry = {.dwSize = sizeof entry};
    for (BOOL more = Thread32First(list, &entry); more; more = Thread32Next(list, &entry))
        if (entry.th32OwnerProcessID == process->id && !is_listed(process, entry.th32ThreadID))
            suspend(process, entry.th32ThreadID);
    CloseHandle(list);
    return process->threads.failed ? bks_fail_no_memory(error) : BKS_OK;
}

/* A thread may start another before it is suspended. */
static bks_status suspend_all(bks_process *process, bks_error *error) {
    size_t before = SIZE_MAX;
    for (int round = 0; round < MAX_ROUNDS && process->threads.size != before; round++) {
        before = process->threads.size;
        BKS_TRY(suspend_new_threads(process, error));
    }
    return process->threads.size
               ? BKS_OK
               : bks_fail(error, BKS_ERROR_NOT_FOUND, "process %lu has exited", process->id);
}

/* Reads whole frames, since callers also ask for saved registers and live values. */
static void keep_stack(bks_process *process, const bks_thread *thread) {
    bks_cursor cursor;
    bks_cursor_init_thread(&cursor, process->target, thread, BKS_WALK_GUESS);
    for (int frames = 0; frames < MAX_FRAMES; frames++) {
        uint64_t low = bks_cursor_sp(&cursor);
        bks_status status = bks_cursor_step(&cursor);
        process->is_starved |= status == BKS_ERROR_NO_MEMORY;
        if (status != BKS_OK)
            return;
        uint64_t high = bks_cursor_sp(&cursor);
        uint8_t byte;
        if (high - low <= LARGEST_KEPT_FRAME)
            for (low = bks_align_down(low, PAGE); low < high; low += PAGE)
                (void)bks_target_read(process->target, low, &byte, 1);
    }
}

bks_status bks_process_snapshot_threads(bks_process *process, bks_error *error) {
    bks_status status = suspend_all(process, error);
    /* Suspension is not immediate, and asking for the registers waits for it. */
    BKS_FOR_EACH (bks_process_thread, each, process->threads) {
        CONTEXT context = {.ContextFlags = CONTEXT_CONTROL};
        context.ContextFlags |= CONTEXT_INTEGER;
        if (status == BKS_OK && each->handle && GetThreadContext(each->handle, &context))
            bks_windows_context_registers(&context, &each->thread.registers);
    }
    process->keeps_pages = true;
    BKS_FOR_EACH (bks_process_thread, each, process->threads)
        if (status == BKS_OK)
            keep_stack(process, &each->thread);
    process->keeps_pages = false;
    BKS_FOR_EACH (bks_process_thread, each, process->threads)
        if (each->handle)
            ResumeThread(each->handle);
    BKS_FOR_EACH (bks_process_thread, each, process->threads) {
        if (!each->handle)
            continue;
        each->thread.name = name_of(process, each->handle);
        CloseHandle(each->handle);
        each->handle = NULL;
    }
    return status;
}
