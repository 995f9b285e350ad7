#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "os/search.h"

static bool offer(const char *folder, const char *name, bks_path_visitor *visit, void *context) {
    char path[PATH_MAX];
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    return (size_t)snprintf(path, sizeof path, "%s%s%s", folder, slash, name) < sizeof path &&
           access(path, F_OK) == 0 && visit(context, path);
}

bool bks_os_each_spelling(const char *folder, const char *name, bks_path_visitor *visit,
                          void *context) {
    if (offer(folder, name, visit, context))
        return true;
    DIR *listing = opendir(folder);
    if (!listing)
        return false;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(listing));)
        found = !strcasecmp(entry->d_name, name) && strcmp(entry->d_name, name) != 0 &&
                offer(folder, entry->d_name, visit, context);
    closedir(listing);
    return found;
}
