/* Which file the kernel has mapped in this process. Signal-safe, but for errno. */
#ifndef BKS_OS_LINUX_MAPPED_FILE_H
#define BKS_OS_LINUX_MAPPED_FILE_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

/* Too large for a signal handler's stack. */
typedef struct bks_mapped_file {
    uint64_t inode;
    const char *path; /* where it is now or, if it is deleted, where it was last */
    bool is_deleted;
    char text[2 * PATH_MAX];
} bks_mapped_file;

/* Describes the first file that is mapped in [start, end). Returns false if there is none, or no
 * /proc. */
bool bks_find_mapped_file(uint64_t start, uint64_t end, bks_mapped_file *file);

#endif
