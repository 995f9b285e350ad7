#include "dll/windows/file_names.h"

#include <stdlib.h>
#include <string.h>

#include "os/windows/library.h"
#include "os/windows/win32.h"

#define PREFIX "jit_"

enum { RANDOM_DIGITS = 16, EXTENSION_SIZE = sizeof ".dll" };

void bks_dll_make_stem(const uint8_t guid[16], bool is_kept, char stem[BKS_DLL_STEM_SIZE]) {
    uint64_t number;
    memcpy(&number, guid, sizeof number);
    if (is_kept)
        (void)snprintf(stem, BKS_DLL_STEM_SIZE, PREFIX "%016" PRIx64, number);
    else
        (void)snprintf(stem, BKS_DLL_STEM_SIZE, PREFIX "%lu_%016" PRIx64, GetCurrentProcessId(),
                       number);
}

/* The process that a name of exactly our form gives, or 0. */
static DWORD owner_of(const char *name) {
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
        return 0;
    const char *digits = name + strlen(PREFIX);
    const char *separator = digits + strspn(digits, "0123456789");
    if (*separator != '_' || strspn(separator + 1, "0123456789abcdef") != RANDOM_DIGITS)
        return 0;
    const char *extension = separator + 1 + RANDOM_DIGITS;
    unsigned long long id = strtoull(digits, NULL, 10);
    bool is_ours = !strcmp(extension, ".dll") || !strcmp(extension, ".pdb");
    return is_ours && id <= MAXDWORD ? (DWORD)id : 0;
}

static uint64_t ticks_of(FILETIME time) {
    return (uint64_t)time.dwHighDateTime << 32 | time.dwLowDateTime;
}

/* Whether the process that wrote a file has. One that we may not open is alive. One that began
 * after that has only the same number, as each run does in a container or under Wine. */
static bool has_ended(DWORD id, FILETIME written) {
    enum { COARSEST_FILE_TIME = 2 * 10 * 1000 * 1000 };
    HANDLE process = OpenProcess(SYNCHRONIZE | PROCESS_QUERY_LIMITED_INFORMATION, FALSE, id);
    if (!process)
        return GetLastError() == ERROR_INVALID_PARAMETER;
    FILETIME began, unused[3];
    bool is_over = WaitForSingleObject(process, 0) == WAIT_OBJECT_0 ||
                   (GetProcessTimes(process, &began, &unused[0], &unused[1], &unused[2]) &&
                    ticks_of(began) > ticks_of(written) + COARSEST_FILE_TIME);
    CloseHandle(process);
    return is_over;
}

/* Another machine or container may share the folder, and its processes seem to have ended. But an
 * image that is loaded cannot be deleted, and then its PDB stays too. */
static void delete_pair(char *path) {
    char *extension = strrchr(path, '.');
    memcpy(extension, ".dll", EXTENSION_SIZE);
    if (!bks_windows_delete_file(path))
        return;
    memcpy(extension, ".pdb", EXTENSION_SIZE);
    (void)bks_windows_delete_file(path);
}

void bks_dll_clear_orphans(const char *folder) {
    enum { NAME_SIZE = BKS_DLL_STEM_SIZE + EXTENSION_SIZE };
    size_t length = strlen(folder);
    char *path = malloc(length + NAME_SIZE);
    if (!path)
        return;
    (void)snprintf(path, length + NAME_SIZE, "%s" PREFIX "*_*", folder);
    wchar_t *pattern = bks_windows_widen(path);
    WIN32_FIND_DATAW entry;
    HANDLE listing = pattern ? FindFirstFileW(pattern, &entry) : INVALID_HANDLE_VALUE;
    for (BOOL more = listing != INVALID_HANDLE_VALUE; more; more = FindNextFileW(listing, &entry)) {
        char *name = path + length;
        bool fits =
            WideCharToMultiByte(CP_UTF8, 0, entry.cFileName, -1, name, NAME_SIZE, NULL, NULL);
        DWORD owner = fits ? owner_of(name) : 0;
        if (owner && has_ended(owner, entry.ftLastWriteTime))
            delete_pair(path);
    }
    if (listing != INVALID_HANDLE_VALUE)
        FindClose(listing);
    free(pattern);
    free(path);
}
