/* Taking in the public structs that begin with their own size, which differs between releases. */
#ifndef BKS_BASE_SIZED_H
#define BKS_BASE_SIZED_H

#include <string.h>

#include "base/error.h"

/* The size that a struct had in its first release, given the field that then came last. */
#define BKS_SIZE_THROUGH(type, field) (offsetof(type, field) + sizeof((type){0}.field))

/* A size that no release gives the struct is a slip, such as the sizeof of a pointer to it. */
static inline bool bks_sized_is_sound(const void *theirs, size_t first_size) {
    enum { LARGEST = 4096 };
    size_t size = *(const size_t *)theirs;
    return size >= first_size && size <= LARGEST;
}

/* Copies the caller's struct, or NULL, into ours. Fields that the caller's release lacks become
 * zero. Fields that ours lacks must be zero, since we could not honour them. `first_last` is the
 * last field of the struct's first release, and so never changes. */
#define BKS_IMPORT(type, first_last, ours, theirs, error)                                          \
    bks_sized_import(ours, sizeof(type), BKS_SIZE_THROUGH(type, first_last), theirs, #type, error)

static inline bks_status bks_sized_import(void *ours, size_t our_size, size_t first_size,
                                          const void *theirs, const char *type, bks_error *error) {
    memset(ours, 0, our_size);
    if (!theirs)
        return BKS_OK;
    if (!bks_sized_is_sound(theirs, first_size))
        return bks_fail(error, BKS_ERROR_ARGUMENT, "set %s.size to sizeof(%s)", type, type);
    size_t size = *(const size_t *)theirs;
    for (size_t i = our_size; i < size; i++)
        if (((const uint8_t *)theirs)[i])
            return bks_fail(error, BKS_ERROR_UNSUPPORTED, "%s uses a field of a later release",
                            type);
    memcpy(ours, theirs, size < our_size ? size : our_size);
    return BKS_OK;
}

static inline bks_status bks_check_flags(uint32_t flags, uint32_t known, const char *field,
                                         bks_error *error) {
    if (flags & ~known)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "%s has the unknown bits 0x%" PRIx32, field,
                        flags & ~known);
    return BKS_OK;
}

static inline bks_status bks_check_folders(const char *const *search, size_t count,
                                           bks_error *error) {
    for (size_t i = 0; i < count; i++)
        if (!search || !search[i])
            return bks_fail(error, BKS_ERROR_ARGUMENT, "`search` is NULL, or holds NULL");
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
