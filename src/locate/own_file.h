/* The file behind an image of this process. The loader's string may be relative to a folder that
 * the process has left, or name a file that has since been moved, replaced or deleted. */
#ifndef BKS_LOCATE_OWN_FILE_H
#define BKS_LOCATE_OWN_FILE_H

#include <backstair/target.h>

/* Sets module->path to a file that is the mapped one, or else to NULL, and says why not:
 * BKS_ERROR_MISMATCH if another is in its place, BKS_ERROR_SYSTEM if descriptors or memory ran out,
 * or BKS_ERROR_MISSING_FILE. It leaves a JIT region alone. `file_key`, which may be NULL, gets a
 * value that changes with the file. Signal-safe, but it makes system calls, so it is not for walks.
 */
bks_status bks_own_file_prove(bks_module *module, uint64_t *file_key);

#endif
