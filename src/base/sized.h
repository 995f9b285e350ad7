/* Public structs that begin with their own size, which differs between releases. */
#ifndef BKS_BASE_SIZED_H
#define BKS_BASE_SIZED_H

#include <string.h>

#include "base/error.h"

/* Copies the caller's struct, or NULL, into ours. Fields that the caller's release lacks become
 * zero. Fields that ours lacks must be zero, since we could not honour them. */
static inline bks_status bks_sized_import(void *ours, size_t our_size, const void *theirs,
                                          const char *type, bks_error *error) {
    enum { LARGEST = 4096 };
    memset(ours, 0, our_size);
    if (!theirs)
        return BKS_OK;
    size_t size = *(const size_t *)theirs;
    if (size < sizeof size || size > LARGEST)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "set %s.size to sizeof(%s)", type, type);
    for (size_t i = our_size; i < size; i++)
        if (((const uint8_t *)theirs)[i])
            return bks_fail(error, BKS_ERROR_UNSUPPORTED, "%s uses a field of a later release",
                            type);
    memcpy(ours, theirs, size < our_size ? size : our_size);
    return BKS_OK;
}

/* Fills in as much of the caller's struct as its size allows. */
static inline void bks_sized_export(void *theirs, const void *ours, size_t our_size) {
    size_t size = *(size_t *)theirs;
    memset(theirs, 0, size);
    memcpy(theirs, ours, size < our_size ? size : our_size);
    *(size_t *)theirs = size;
}

#endif
