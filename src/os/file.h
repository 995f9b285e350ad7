/* Read-only access to files whose paths may come from a target. Paths are UTF-8. Thread-safe. */
#ifndef BKS_OS_FILE_H
#define BKS_OS_FILE_H

#include "base/error.h"
#include "base/reader.h"

/* Maps a whole regular file. A FIFO, device or folder is refused without being opened. The error's
 * message begins with the path. */
bks_status bks_os_map_file(const char *path, bks_span *bytes, bks_error *error);

/* Accepts an empty span. */
void bks_os_unmap_file(bks_span bytes);

#endif
