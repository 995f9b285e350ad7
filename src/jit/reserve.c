/* Reserving memory for a region, or adopting the caller's. */
#include "base/arithmetic.h"
#include "base/pool.h"
#include "jit/chunk.h"
#include "jit/jit.h"
#include "os/huge_pages.h"
#include "os/lock.h"
#include "registry/writer.h"

enum { DEFAULT_ALIGNMENT = 16 };

static bks_status remember(bks_jit *jit, bks_region *region, bool adopted, bks_error *error) {
    region->id = bks_registry_new_id();
    bks_reservation *reservation = bks_pool_allocate(sizeof *reservation, bks_os_advise_huge);
    if (!reservation || !bks_map_put(&jit->reservations, region->id, reservation)) {
        bks_pool_free(reservation);
        return bks_fail_no_memory(error);
    }
    *reservation = (bks_reservation){*region, adopted, false};
    return BKS_OK;
}

void bks_jit_drop_reservation(bks_jit *jit, uint64_t id) {
    enum { WORTH_KEEPING = 256 };
    bks_pool_free(bks_map_remove(&jit->reservations, id));
    if (!jit->reservations.count && jit->reservations.capacity > WORTH_KEEPING)
        bks_map_deinit(&jit->reservations, NULL);
}

static bks_status check_block(size_t size, size_t *alignment, bks_error *error) {
    if (!*alignment)
        *alignment = DEFAULT_ALIGNMENT;
    if ((*alignment & (*alignment - 1)) || *alignment > BKS_MAX_ALIGNMENT)
        return bks_fail(error, BKS_ERROR_ARGUMENT,
                        "an alignment of %zu is not a power of two up to %d", *alignment,
                        BKS_MAX_ALIGNMENT);
    if (size > BKS_MAX_BLOCK_SIZE)
        return bks_fail(error, BKS_ERROR_LIMIT, "a block of %zu bytes is over the limit of 512 MiB",
                        size);
    return BKS_OK;
}

bks_status bks_jit_reserve(bks_jit *jit, const bks_layout *layout, bks_region *region,
                           bks_error *error) {
    bks_layout checked = *layout;
    checked.code_size = bks_max(checked.code_size, 1); /* the registry needs an address */
    BKS_TRY(check_block(checked.code_size, &checked.code_alignment, error));
    BKS_TRY(check_block(checked.rodata_size, &checked.rodata_alignment, error));
    BKS_TRY(check_block(checked.data_size, &checked.data_alignment, error));

    bks_region made = {0};
    bks_os_lock_writers();
    bks_status status = jit->arena->reserve(jit->arena, &checked, &made, error);
    if (status == BKS_OK) {
        status = remember(jit, &made, false, error);
        if (status != BKS_OK)
            jit->arena->release(jit->arena, &made);
    }
    bks_os_unlock_writers();
    if (status == BKS_OK)
        *region = made;
    return status;
}

bks_status bks_jit_adopt(bks_jit *jit, void *code, size_t size, bks_region *region,
                         bks_error *error) {
    uint64_t end;
    if (!code || !size || size > INT32_MAX || !bks_add(bks_address(code), size, &end))
        return bks_fail(error, BKS_ERROR_ARGUMENT,
                        "adopted code needs an address, and a size from 1 byte to 2 GiB");
    bks_region made = {.code = {code, code, size}};
    bks_os_lock_writers();
    bks_status status = bks_registry_check_free(bks_address(code), size, error);
    if (status == BKS_OK && bks_chunks_hold(bks_address(code), end))
        status = bks_fail(error, BKS_ERROR_OVERLAP, "the code at %p lies in an arena", code);
    if (status == BKS_OK)
        status = remember(jit, &made, true, error);
    bks_os_unlock_writers();
    if (status == BKS_OK)
        *region = made;
    return status;
}
