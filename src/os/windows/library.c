#include "os/windows/library.h"

#include <stdlib.h>

#include "base/map.h"
#include "os/windows/win32.h"

bks_status bks_windows_full_folder(const char *folder, char **path, bks_error *error) {
    enum { LONGEST_PATH = 1 << 15 };
    wchar_t *full = calloc(LONGEST_PATH + 1, sizeof *full);
    if (!full)
        return bks_fail_no_memory(error);
    wchar_t *wide = folder ? bks_windows_widen(folder) : NULL;
    DWORD length = !folder ? GetTempPathW(LONGEST_PATH, full)
                   : wide  ? GetFullPathNameW(wide, LONGEST_PATH, full, NULL)
                           : 0;
    *path = NULL;
    if (length && length < LONGEST_PATH) {
        if (full[length - 1] != L'\\')
            full[length] = L'\\';
        *path = bks_windows_narrow(full, -1);
    }
    DWORD cause = GetLastError();
    free(wide);
    free(full);
    return *path ? BKS_OK
                 : bks_fail_win32(error, cause, "cannot use %s for DLL and PDB files",
                                  folder ? folder : "the temporary folder");
}

static bool write_all(HANDLE file, bks_span bytes) {
    enum { LARGEST_WRITE = 1 << 24 };
    DWORD written = 0;
    for (size_t done = 0; done < bytes.size; done += written)
        if (!WriteFile(file, bytes.data + done, (DWORD)bks_min(bytes.size - done, LARGEST_WRITE),
                       &written, NULL) ||
            !written)
            return false;
    return true;
}

bks_status bks_windows_create_file(const char *path, bks_span bytes, bks_error *error) {
    wchar_t *wide = bks_windows_widen(path);
    HANDLE file =
        wide ? CreateFileW(wide, GENERIC_WRITE, 0, NULL, CREATE_NEW, FILE_ATTRIBUTE_TEMPORARY, NULL)
             : INVALID_HANDLE_VALUE;
    bool is_whole = file != INVALID_HANDLE_VALUE && write_all(file, bytes);
    DWORD cause = GetLastError();
    if (file != INVALID_HANDLE_VALUE) {
        CloseHandle(file);
        if (!is_whole)
            DeleteFileW(wide);
    }
    free(wide);
    return is_whole ? BKS_OK : bks_fail_win32(error, cause, "cannot write %s", path);
}

bool bks_windows_delete_file(const char *path) {
    /* A retire must not leave files behind for lack of memory. */
    wchar_t usual[2 * MAX_PATH];
    bool fits = MultiByteToWideChar(CP_UTF8, 0, path, -1, usual, BKS_COUNT(usual));
    wchar_t *wide = fits ? usual : bks_windows_widen(path);
    bool is_gone = wide && (DeleteFileW(wide) || GetLastError() == ERROR_FILE_NOT_FOUND ||
                            GetLastError() == ERROR_PATH_NOT_FOUND);
    if (!fits)
        free(wide);
    return is_gone;
}

void bks_windows_make_guid(uint8_t guid[16]) {
    static LONG64 calls;
    LARGE_INTEGER ticks;
    FILETIME now;
    QueryPerformanceCounter(&ticks);
    GetSystemTimeAsFileTime(&now);
    uint64_t parts[] = {0,
                        (uint64_t)InterlockedIncrement64(&calls),
                        (uint64_t)ticks.QuadPart,
                        (uint64_t)now.dwHighDateTime << 32 | now.dwLowDateTime,
                        GetCurrentProcessId(),
                        bks_address(&calls)};
    for (size_t half = 0; half < 2; half++) {
        parts[0] = bks_hash_bytes(parts, sizeof parts);
        memcpy(guid + half * sizeof parts[0], parts, sizeof parts[0]);
    }
}

static uint64_t end_of_obstacle(uint64_t base, size_t size) {
    MEMORY_BASIC_INFORMATION info;
    uint64_t at = base;
    while (at < base + size && VirtualQuery(bks_pointer(at), &info, sizeof info)) {
        at = bks_address(info.BaseAddress) + info.RegionSize;
        if (info.State != MEM_FREE)
            return at;
    }
    return base + size;
}

bks_status bks_windows_claim(uint64_t base, size_t size, size_t used, uint64_t *next,
                             bks_error *error) {
    if (!VirtualAlloc(bks_pointer(base), size, MEM_RESERVE, PAGE_NOACCESS)) {
        if (GetLastError() != ERROR_INVALID_ADDRESS)
            return bks_fail_win32(error, GetLastError(), "cannot reserve %zu bytes", size);
        *next = end_of_obstacle(base, size);
        return bks_fail(error, BKS_ERROR_OVERLAP, "the addresses at 0x%" PRIx64 " are taken", base);
    }
    if (VirtualAlloc(bks_pointer(base), used, MEM_COMMIT, PAGE_READWRITE))
        return BKS_OK;
    DWORD cause = GetLastError();
    bks_windows_unclaim(base);
    return bks_fail_win32(error, cause, "cannot commit %zu bytes for code", used);
}

void bks_windows_unclaim(uint64_t base) { VirtualFree(bks_pointer(base), 0, MEM_RELEASE); }

bks_status bks_windows_load(const char *path, uint64_t base, bks_error *error) {
    wchar_t *wide = bks_windows_widen(path);
    DWORD mode = 0;
    SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode); /* no dialog box for a refused image */
    HMODULE image = wide ? LoadLibraryW(wide) : NULL;
    DWORD cause = GetLastError();
    SetThreadErrorMode(mode, NULL);
    free(wide);
    if (bks_address(image) == base)
        return BKS_OK;
    if (image)
        FreeLibrary(image);
    return bks_fail_win32(error, image ? ERROR_INVALID_ADDRESS : cause, "cannot load %s", path);
}

bool bks_windows_unload(uint64_t base) {
    HMODULE image = bks_pointer(base);
    FreeLibrary(image);
    return !GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS |
                                   GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                               (const wchar_t *)image, &image);
}
