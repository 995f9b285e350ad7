#include "reporter.h"

#include <backstair/crash.h>
#include <windows.h>

#include <dbghelp.h>

enum { DUMPED = 3, NOT_DUMPED = 4, MAX_RANGES = 1 << 22 };

static struct {
    const char *path;
    MINIDUMP_TYPE type;
    bool adds_jit, has_listed;
    HANDLE crashed;
    MINIDUMP_EXCEPTION_INFORMATION exception;
    MINIDUMP_MEMORY_DESCRIPTOR *ranges; /* reserved beforehand: the heap may be broken by then */
    ULONG32 count, handed_out;
} report;

static bks_status keep_range(void *context, uint64_t address, uint64_t size) {
    (void)context;
    MINIDUMP_MEMORY_DESCRIPTOR *next = &report.ranges[report.count];
    if (report.count == MAX_RANGES || !VirtualAlloc(next, sizeof *next, MEM_COMMIT, PAGE_READWRITE))
        return BKS_ERROR_NO_MEMORY;
    *next = (MINIDUMP_MEMORY_DESCRIPTOR){address, {(ULONG32)size, 0}};
    report.count++;
    return BKS_OK;
}

static void list_ranges(void) {
    if (!report.has_listed && report.adds_jit)
        (void)bks_crash_each_range(bks_target_self(), keep_range, NULL);
    report.has_listed = true;
}

/* Microsoft's dbghelp asks for one more range at a time, with the other threads suspended. */
static BOOL CALLBACK on_event(void *context, MINIDUMP_CALLBACK_INPUT *const input,
                              MINIDUMP_CALLBACK_OUTPUT *output) {
    (void)context;
    if (input->CallbackType != MemoryCallback)
        return input->CallbackType <= IncludeModuleCallback;
    list_ranges();
    if (report.handed_out == report.count)
        return FALSE;
    output->MemoryBase = report.ranges[report.handed_out].StartOfMemoryRange;
    output->MemorySize = report.ranges[report.handed_out++].Memory.DataSize;
    return TRUE;
}

static bool read_at(HANDLE file, DWORD offset, void *data, DWORD size) {
    DWORD done;
    return ReadFile(file, data, size, &done, &(OVERLAPPED){.Offset = offset}) && done == size;
}

static bool write_at(HANDLE file, DWORD offset, const void *data, DWORD size) {
    DWORD done;
    return WriteFile(file, data, size, &done, &(OVERLAPPED){.Offset = offset}) && done == size;
}

/* Puts the ranges and then a longer memory list at the end of the file. */
static bool extend_list(HANDLE file, MINIDUMP_LOCATION_DESCRIPTOR *list) {
    DWORD end = GetFileSize(file, NULL);
    for (MINIDUMP_MEMORY_DESCRIPTOR *r = report.ranges; r < report.ranges + report.count; r++) {
        r->Memory.Rva = end;
        if (!write_at(file, end, (void *)(uintptr_t)r->StartOfMemoryRange, r->Memory.DataSize))
            return false;
        end += r->Memory.DataSize;
    }
    ULONG32 count;
    MINIDUMP_MEMORY_DESCRIPTOR old;
    if (!read_at(file, list->Rva, &count, sizeof count))
        return false;
    for (DWORD at = list->Rva + sizeof count; count--; at += sizeof old) {
        if (!read_at(file, at, &old, sizeof old) || keep_range(NULL, 0, 0) != BKS_OK)
            return false;
        report.ranges[report.count - 1] = old;
    }
    DWORD size = report.count * (DWORD)sizeof old;
    *list = (MINIDUMP_LOCATION_DESCRIPTOR){(DWORD)sizeof count + size, end};
    return write_at(file, end, &report.count, sizeof count) &&
           write_at(file, end + (DWORD)sizeof count, report.ranges, size);
}

/* Wine's dbghelp never asks for more ranges, so there they are added afterwards. */
static bool append_ranges(HANDLE file) {
    MINIDUMP_HEADER header;
    MINIDUMP_DIRECTORY stream;
    list_ranges();
    if (!read_at(file, 0, &header, sizeof header))
        return false;
    for (DWORD at = header.StreamDirectoryRva; header.NumberOfStreams--; at += sizeof stream)
        if (read_at(file, at, &stream, sizeof stream) && stream.StreamType == MemoryListStream)
            return extend_list(file, &stream.Location) &&
                   write_at(file, at, &stream, sizeof stream);
    return false;
}

/* It has a thread of its own, since the one that crashed may be out of stack. */
static DWORD WINAPI write_dump(void *unused) {
    (void)unused;
    WaitForSingleObject(report.crashed, INFINITE);
    HANDLE file = CreateFileA(report.path, GENERIC_READ | GENERIC_WRITE, 0, NULL, CREATE_ALWAYS,
                              FILE_ATTRIBUTE_NORMAL, NULL);
    MINIDUMP_CALLBACK_INFORMATION callback = {on_event, NULL};
    bool is_whole = file != INVALID_HANDLE_VALUE &&
                    MiniDumpWriteDump(GetCurrentProcess(), GetCurrentProcessId(), file, report.type,
                                      &report.exception, NULL, &callback);
    if (is_whole && report.adds_jit && !report.has_listed)
        is_whole = append_ranges(file);
    CloseHandle(file);
    return !TerminateProcess(GetCurrentProcess(), is_whole ? DUMPED : NOT_DUMPED);
}

static LONG WINAPI on_crash(EXCEPTION_POINTERS *pointers) {
    static LONG crashes;
    if (InterlockedIncrement(&crashes) == 1) {
        report.exception = (MINIDUMP_EXCEPTION_INFORMATION){GetCurrentThreadId(), pointers, FALSE};
        SetEvent(report.crashed);
    }
    Sleep(INFINITE);
    return EXCEPTION_EXECUTE_HANDLER;
}

bool reporter_install(const char *path, unsigned type, bool adds_jit) {
    report.path = path;
    report.type = (MINIDUMP_TYPE)type;
    report.adds_jit = adds_jit && !(type & MiniDumpWithFullMemory);
    report.ranges =
        VirtualAlloc(NULL, MAX_RANGES * sizeof *report.ranges, MEM_RESERVE, PAGE_NOACCESS);
    report.crashed = CreateEventW(NULL, FALSE, FALSE, NULL);
    HANDLE thread =
        report.ranges && report.crashed ? CreateThread(NULL, 0, write_dump, NULL, 0, NULL) : NULL;
    if (!thread)
        return false;
    CloseHandle(thread);
    SetUnhandledExceptionFilter(on_crash);
    return true;
}
