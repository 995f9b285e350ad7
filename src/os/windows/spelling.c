#include <stdlib.h>
#include <string.h>

#include "os/search.h"
#include "os/windows/win32.h"

/* The file system ignores letter case by itself. */
bool bks_os_each_spelling(const char *folder, const char *name, bks_path_visitor *visit,
                          void *context) {
    size_t size = strlen(folder) + strlen(name) + sizeof "\\";
    char *path = malloc(size);
    if (!path)
        return false;
    (void)snprintf(path, size, "%s%s%s", folder, *bks_windows_basename(folder) ? "\\" : "", name);
    wchar_t *wide = bks_windows_widen(path);
    bool found =
        wide && GetFileAttributesW(wide) != INVALID_FILE_ATTRIBUTES && visit(context, path);
    free(wide);
    free(path);
    return found;
}
