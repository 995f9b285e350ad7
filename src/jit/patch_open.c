/* Checking a site's extent: the caller states it, and the code must bear it out. */
#include <stdlib.h>

#include "arch/effect.h"
#include "jit/jit.h"
#include "jit/patch.h"
#include "os/lock.h"
#include "os/self.h"

enum { LARGEST_AREA = 1 << 16 };

/* The site may be a copy, from bks_stack_map_open_target(). */
static bks_record *find_live(const bks_site *site) {
    const bks_record *found = NULL;
    for (const bks_record *record = bks_address_index_get(&bks_live.index, site->address); record;
         record = bks_record_next_here(record))
        if (&record->view == site || (!found && record->view.id == site->id))
            found = record;
    return bks_pointer(bks_address(found));
}

static bks_status check_neighbours(const bks_patch *patch, bks_error *error) {
    for (uint64_t at = patch->start; at <= patch->start + patch->size; at++) {
        for (const bks_record *other = bks_address_index_get(&bks_live.index, at); other;
             other = bks_record_next_here(other)) {
            const bks_patch *theirs = bks_pointer(other->patch);
            bool is_inside = at != patch->start && at != patch->start + patch->size;
            if (is_inside || (theirs && theirs->start < patch->start + patch->size &&
                              patch->start < theirs->start + theirs->size))
                return bks_fail(error, BKS_ERROR_OVERLAP,
                                "%zu bytes at site %" PRIu64 " would run into site %" PRIu64,
                                patch->size, patch->record->view.id, other->view.id);
        }
    }
    return BKS_OK;
}

static bks_status check_extent(bks_patch *patch, bks_error *error) {
    const bks_mapped_function *function = bks_function_of(patch->record);
    const bks_entry *entry = bks_entry_find(function->view.address);
    uint64_t end = function->end_is_exact ? function->end : UINT64_MAX;
    if (entry) {
        end = bks_min(end, entry->record.start + entry->record.code_size);
        patch->arena = entry->adopted ? NULL : entry->jit->arena;
    }
    if (patch->start < function->view.address || !bks_fits(patch->start, patch->size, end) ||
        bks_os_guarded_read(patch->start, patch->original, patch->size) != BKS_OK)
        return bks_fail(error, BKS_ERROR_LIMIT,
                        "%zu bytes at site %" PRIu64 " do not lie within its function", patch->size,
                        patch->record->view.id);
    return check_neighbours(patch, error);
}

static bks_status check_code(bks_patch *patch, bks_error *error) {
    patch->resume = bks_min(patch->size, BKS_BRANCH_SIZE);
    if (patch->area == BKS_AREA_SHADOW)
        return BKS_OK;
    size_t at = 0;
    bks_span first = {patch->original, bks_min(patch->size, BKS_LLVM_CALL_SIZE)};
    if (patch->area == BKS_AREA_PATCHPOINT && BKS_HOST_CPU.sites->is_llvm_call(first)) {
        patch->form = patch->original_form = BKS_FORM_LLVM_CALL;
        patch->resume = at = first.size;
    }
    while (at < patch->size) {
        bks_effect nop;
        if (!BKS_HOST_CPU.classify((bks_span){patch->original + at, patch->size - at}, &nop) ||
            nop.kind != BKS_EFFECT_NOP)
            return bks_fail(error, BKS_ERROR_MISMATCH,
                            "site %" PRIu64 " is not %zu bytes long: byte %zu begins no nop that "
                            "ends within them",
                            patch->record->view.id, patch->size, at);
        if (at < BKS_BRANCH_SIZE || patch->area == BKS_AREA_STATEPOINT)
            patch->resume = at + nop.length;
        at += nop.length;
    }
    return BKS_OK;
}

static bks_status open_locked(const bks_site *site, bks_area area, size_t size, bks_patch **patch,
                              bks_error *error) {
    bks_record *record = find_live(site);
    if (!record)
        return bks_fail(error, BKS_ERROR_NOT_FOUND, "site %" PRIu64 " is not live in this process",
                        site->id);
    bks_patch *made = bks_pointer(record->patch);
    if (made && (made->area != area || made->size != size))
        return bks_fail(error, BKS_ERROR_ARGUMENT,
                        "site %" PRIu64 " was opened as another area, of %zu bytes", site->id,
                        made->size);
    if (!made) {
        made = calloc(1, sizeof *made + 3 * size);
        if (!made)
            return bks_fail_no_memory(error);
        made->record = record;
        made->area = area;
        made->start = site->address - (area == BKS_AREA_STATEPOINT ? size : 0);
        made->size = size;
        bks_status status = check_extent(made, error);
        if (status == BKS_OK)
            status = check_code(made, error);
        if (status != BKS_OK) {
            free(made);
            return status;
        }
        bks_atomic_store(&record->patch, bks_address(made));
    }
    *patch = made;
    return BKS_OK;
}

bks_status bks_patch_open(const bks_site *site, bks_area area, size_t size, bks_patch **patch,
                          bks_error *error) {
    if (!site)
        return bks_fail(error, BKS_ERROR_NOT_FOUND,
                        "there is no such site; was its code compiled before the lookup, and after "
                        "its engine was attached?");
    if ((unsigned)area > BKS_AREA_STATEPOINT)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "%d is not a bks_area", (int)area);
    if (!size || size > LARGEST_AREA)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "a site takes 1 to %d bytes, not %zu",
                        LARGEST_AREA, size);
    if (size != bks_align_down(size, BKS_CODE_UNIT))
        return bks_fail(error, BKS_ERROR_ARGUMENT, "%zu bytes are not whole instructions", size);
    bks_os_lock_writers();
    bks_status status = open_locked(site, area, size, patch, error);
    bks_os_unlock_writers();
    return status;
}
