#include "os/file.h"

#include <stdlib.h>

#include "base/map.h"
#include "os/windows/win32.h"

static bks_status refuse(const char *path, bks_error *error) {
    return bks_fail(error, BKS_ERROR_UNSUPPORTED, "%s: not a regular file", path);
}

/* Resolving a name touches nothing, and turns "CON" and the like into "\\.\CON". Pipes and devices
 * have that prefix or "\\?\", which only a drive letter may follow. */
static bks_status check_name(const char *path, const wchar_t *wide, bks_error *error) {
    enum { LONGEST_PATH = 1 << 15, PREFIX = 4 };
    wchar_t *full = calloc(LONGEST_PATH, sizeof *full);
    if (!full)
        return bks_fail(error, BKS_ERROR_NO_MEMORY, "%s: out of memory", path);
    bool is_device = true;
    if (GetFullPathNameW(wide, LONGEST_PATH, full, NULL) < LONGEST_PATH) {
        bool is_raw = !wcsncmp(full, L"\\\\.\\", PREFIX) || !wcsncmp(full, L"\\\\?\\", PREFIX);
        const wchar_t *share = wcsncmp(full, L"\\\\", 2) ? NULL : wcschr(full + 2, L'\\');
        is_device = !wcsncmp(wide, L"\\??\\", PREFIX) ||
                    (is_raw && wcsncmp(full + PREFIX + 1, L":\\", 2) != 0) ||
                    (share && !_wcsnicmp(share, L"\\pipe\\", wcslen(L"\\pipe\\")));
    }
    free(full);
    return is_device ? refuse(path, error) : BKS_OK;
}

static bks_status open_regular(const char *path, const wchar_t *wide, HANDLE *file,
                               bks_error *error) {
    BKS_TRY(check_name(path, wide, error));
    DWORD attributes = GetFileAttributesW(wide);
    if (attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_DIRECTORY))
        return refuse(path, error);
    *file = CreateFileW(wide, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                        NULL, OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, NULL);
    if (*file == INVALID_HANDLE_VALUE)
        return bks_fail_win32(error, GetLastError(), "%s", path);
    return BKS_OK;
}

static bks_status map_whole(HANDLE file, const char *path, bks_span *bytes, bks_error *error) {
    LARGE_INTEGER size;
    if (GetFileType(file) != FILE_TYPE_DISK || !GetFileSizeEx(file, &size))
        return refuse(path, error);
    *bytes = (bks_span){NULL, 0};
    if (!size.QuadPart)
        return BKS_OK;
    HANDLE section = CreateFileMappingW(file, NULL, PAGE_READONLY, 0, 0, NULL);
    void *data =
        section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, (size_t)size.QuadPart) : NULL;
    DWORD cause = GetLastError();
    if (section)
        CloseHandle(section);
    if (!data)
        return bks_fail_win32(error, cause, "%s", path);
    *bytes = (bks_span){data, (size_t)size.QuadPart};
    return BKS_OK;
}

bks_status bks_os_map_file(const char *path, bks_span *bytes, bks_error *error) {
    wchar_t *wide = bks_windows_widen(path);
    if (!wide)
        return bks_fail_win32(error, GetLastError(), "%s", path);
    HANDLE file = INVALID_HANDLE_VALUE;
    bks_status status = open_regular(path, wide, &file, error);
    free(wide);
    BKS_TRY(status);
    status = map_whole(file, path, bytes, error);
    CloseHandle(file);
    return status;
}

/* Windows lets nobody truncate a file that is mapped. */
bks_status bks_os_copy_file(const char *path, uint64_t largest, bks_span *bytes, bks_error *error) {
    BKS_TRY(bks_os_map_file(path, bytes, error));
    if (bytes->size <= largest)
        return BKS_OK;
    bks_os_unmap_file(*bytes);
    return bks_fail(error, BKS_ERROR_LIMIT, "%s: too large", path);
}

uint64_t bks_os_file_key(const char *path) {
    wchar_t *wide = bks_windows_widen(path);
    HANDLE file = INVALID_HANDLE_VALUE;
    BY_HANDLE_FILE_INFORMATION about = {0};
    if (wide && open_regular(path, wide, &file, NULL) == BKS_OK) {
        (void)GetFileInformationByHandle(file, &about);
        CloseHandle(file);
    }
    free(wide);
    const DWORD identity[] = {about.dwVolumeSerialNumber, about.nFileIndexHigh,
                              about.nFileIndexLow};
    return bks_hash_bytes(identity, sizeof identity);
}

void bks_os_unmap_file(bks_span bytes) {
    if (bytes.size)
        UnmapViewOfFile(bytes.data);
}

/* Windows stamps a file when its writer closes it, which a JIT does not. */
uint64_t bks_os_file_version(const char *path) {
    (void)path;
    return BKS_FILE_UNCERTAIN;
}

uint64_t bks_os_file_inode(const char *path) {
    (void)path;
    return 0;
}
