/* What the DLL backing needs of Windows: files, addresses of its choosing, and the loader. Paths
 * are UTF-8. Thread-safe. */
#ifndef BKS_OS_WINDOWS_LIBRARY_H
#define BKS_OS_WINDOWS_LIBRARY_H

#include "base/reader.h"
#include "os/pages.h"

/* The absolute path of `folder`, or of the temporary folder for NULL, with a last backslash. Free
 * it with free(). */
bks_status bks_windows_full_folder(const char *folder, char **path, bks_error *error);

/* Never replaces a file, and leaves none behind on failure. */
bks_status bks_windows_create_file(const char *path, bks_span bytes, bks_error *error);

/* Returns false if the file is still there. */
bool bks_windows_delete_file(const char *path);

/* Differs at every call, on every machine. Not for secrets. */
void bks_windows_make_guid(uint8_t guid[16]);

/* Reserves `size` bytes at exactly `base`, and makes the first `used` of them writable zeros. Gives
 * BKS_ERROR_OVERLAP, with *next past the obstacle, if any are taken. */
bks_status bks_windows_claim(uint64_t base, size_t size, size_t used, uint64_t *next,
                             bks_error *error);
void bks_windows_unclaim(uint64_t base);

/* Fails unless the image ends up at `base`. */
bks_status bks_windows_load(const char *path, uint64_t base, bks_error *error);

/* Returns false if something else keeps the image loaded. */
bool bks_windows_unload(uint64_t base);

#endif
