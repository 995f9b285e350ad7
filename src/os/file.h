/* Read-only access to files whose paths may come from a target. Paths are UTF-8. Thread-safe. */
#ifndef BKS_OS_FILE_H
#define BKS_OS_FILE_H

#include "base/error.h"
#include "base/reader.h"

/* Maps a whole regular file. A FIFO, device or folder is refused without being opened. The error's
 * message begins with the path. */
bks_status bks_os_map_file(const char *path, bks_span *bytes, bks_error *error);

/* The same for a file that its writer may truncate, which would make a mapping fault. Gives
 * BKS_ERROR_LIMIT if it has over `largest` bytes. */
bks_status bks_os_copy_file(const char *path, uint64_t largest, bks_span *bytes, bks_error *error);

/* Releases what either gave. Accepts an empty span. */
void bks_os_unmap_file(bks_span bytes);

/* Whether either failed through this host's fault, such as for want of memory or descriptors. The
 * file may then be the right one, so to pass over it in silence would mislead. */
static inline bool bks_is_host_failure(const bks_error *error) {
    return error->status == BKS_ERROR_NO_MEMORY || error->status == BKS_ERROR_SYSTEM;
}

/* A key that all the paths of one file share, and that on Linux changes when the file is written.
 * Only for a path that has just been mapped. */
uint64_t bks_os_file_key(const char *path);

enum { BKS_FILE_ABSENT = 0, BKS_FILE_UNCERTAIN = 1 };

/* A number that changes when the file does. It is BKS_FILE_UNCERTAIN if a change could go unseen,
 * as within a tick of the clock that stamped the last one. */
uint64_t bks_os_file_version(const char *path);

/* The number that /proc/ID/maps shows for the file, or 0. */
uint64_t bks_os_file_inode(const char *path);

#endif
