/* Bounds the modules that one file stands for. Each costs a mapping and an index of its own, so a
 * small forged dump could otherwise name the largest library on this machine 65,536 times. A real
 * process loads a file at most once in each of glibc's 16 namespaces. */
#ifndef BKS_TARGET_FILE_USES_H
#define BKS_TARGET_FILE_USES_H

#include "base/map.h"
#include "os/file.h"

enum { BKS_MAX_FILE_USES = 32 };

/* Counts one more use of the file, by whatever path. Start from an empty map. */
static inline bks_status bks_count_file_use(bks_map *uses, const char *path, bks_error *error) {
    uint64_t key = bks_os_file_key(path);
    uint64_t count = bks_address(bks_map_get(uses, key));
    if (count == BKS_MAX_FILE_USES)
        return bks_fail(error, BKS_ERROR_LIMIT, "one file may stand for at most %d modules",
                        BKS_MAX_FILE_USES);
    return bks_map_put(uses, key, bks_pointer(count + 1)) ? BKS_OK : bks_fail_no_memory(error);
}

#endif
