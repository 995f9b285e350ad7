#include "symbol/own_objects.h"

#include <stdlib.h>

#include "base/error.h"
#include "os/self.h"

/* A copy is known by the object's two ends, where its headers and symbols lie. */
static bks_status find_copy(bks_map *copies, bks_section *object) {
    struct {
        bks_section place;
        uint8_t first[4096], last[4096];
    } sample = {.place = *object};
    size_t size = bks_min(object->size, sizeof sample.first);
    BKS_TRY(bks_os_guarded_read(object->address, sample.first, size));
    BKS_TRY(bks_os_guarded_read(object->address + object->size - size, sample.last, size));
    uint64_t key = bks_hash_bytes(&sample, sizeof sample);
    void *copy = bks_map_get(copies, key);
    if (!copy) {
        copy = malloc(object->size);
        bks_status status =
            copy ? bks_os_guarded_read(object->address, copy, object->size) : BKS_ERROR_NO_MEMORY;
        if (status == BKS_OK && !bks_map_put(copies, key, copy))
            status = BKS_ERROR_NO_MEMORY;
        if (status != BKS_OK) {
            free(copy);
            return status;
        }
    }
    object->data = copy;
    return BKS_OK;
}

bool bks_copy_own_object(bks_map *copies, bks_section *object) {
    bks_status status = object->size ? find_copy(copies, object) : BKS_OK;
    if (status != BKS_OK)
        *object = (bks_section){0};
    return status != BKS_ERROR_NO_MEMORY;
}
