/* The changes that need a site to be idle. */
#include "jit/patch.h"

#include "os/code.h"
#include "os/lock.h"
#include "registry/writer.h"

uint64_t bks_unsynced_patches;

static bks_status write_code(bks_patch *patch, const uint8_t *code, bks_error *error) {
    void *address = bks_pointer(patch->start);
    if (!patch->arena)
        return bks_os_write_code(address, code, patch->size, error);
    void *write;
    BKS_TRY(patch->arena->open_code(patch->arena, address, patch->size, &write, error));
    const uint8_t *before = memcpy(patch->original + 2 * patch->size, write, patch->size);
    memcpy(write, code, patch->size);
    bks_status status = patch->arena->close_code(patch->arena, address, patch->size, error);
    if (status == BKS_OK)
        return status;
    memcpy(write, before, patch->size);
    if (patch->arena->close_code(patch->arena, address, patch->size, NULL) != BKS_OK)
        bks_error_prefix(error, "the site's pages may not run until a patch succeeds");
    return status;
}

static bks_status install(bks_patch *patch, const uint8_t *code, bks_form form, bks_error *error) {
    BKS_TRY(write_code(patch, code, error));
    patch->form = form;
    patch->uses_veneer = false;
    /* A thread that spins at a safepoint passes no serializing instruction of its own. */
    if (bks_os_sync_cores(NULL) != BKS_OK)
        bks_unsynced_patches++;
    return BKS_OK;
}

/* The site as nops from `used` on, with a boundary where its call returns. */
static uint8_t *compose(bks_patch *patch, size_t used) {
    uint8_t *code = patch->original + patch->size;
    size_t boundary = bks_max(used, patch->resume);
    bks_write_nops(code + used, boundary - used);
    bks_write_nops(code + boundary, patch->size - boundary);
    return code;
}

static bks_status check_room(const bks_patch *patch, size_t needed, bks_error *error) {
    if (needed <= patch->size)
        return BKS_OK;
    return bks_fail(error, BKS_ERROR_LIMIT,
                    "the patch takes %zu bytes, and site %" PRIu64 " has %zu", needed,
                    patch->record->view.id, patch->size);
}

static bks_status check_whole(uint64_t value, const char *what, bks_error *error) {
    if (value == bks_align_down(value, BKS_CODE_UNIT))
        return BKS_OK;
    return bks_fail(error, BKS_ERROR_ARGUMENT, "%s is not a multiple of %d", what, BKS_CODE_UNIT);
}

size_t bks_patch_branch_offset(const bks_patch *patch, bks_form form) {
    return form == BKS_FORM_CALL ? patch->resume - BKS_BRANCH_SIZE : 0;
}

/* Code that cannot change while it runs always takes a veneer, whose slot can. */
bks_status bks_patch_route(bks_patch *patch, uint64_t target, uint64_t *destination,
                           bks_error *error) {
    BKS_TRY(check_whole(target, "the target's address", error));
    *destination = target;
    if (bks_patch_is_live(patch) && bks_in_reach(patch->start, target))
        return BKS_OK;
    if (!patch->veneer.code)
        BKS_TRY(bks_veneer_take(patch->start, &patch->veneer, error));
    *destination = patch->veneer.code;
    return BKS_OK;
}

static bks_status branch_locked(bks_patch *patch, bks_form form, uint64_t target,
                                bks_error *error) {
    if (!target)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the target is NULL");
    BKS_TRY(check_room(patch, BKS_BRANCH_SIZE, error));
    uint64_t destination;
    BKS_TRY(bks_patch_route(patch, target, &destination, error));
    size_t offset = bks_patch_branch_offset(patch, form);
    size_t end = offset + BKS_BRANCH_SIZE;
    uint8_t *code = compose(patch, end);
    bks_write_nops(code, offset);
    bks_write_branch(code + offset, form == BKS_FORM_CALL, patch->start + offset, destination);
    BKS_TRY(install(patch, code, form, error));
    patch->uses_veneer = destination != target;
    if (patch->uses_veneer)
        bks_atomic_store(patch->veneer.slot, target);
    return BKS_OK;
}

static bks_status branch(bks_patch *patch, bks_form form, const void *target, bks_error *error) {
    bks_os_lock_writers();
    bks_status status = branch_locked(patch, form, bks_address(target), error);
    bks_os_unlock_writers();
    return status;
}

bks_status bks_patch_call(bks_patch *patch, const void *target, bks_error *error) {
    return branch(patch, BKS_FORM_CALL, target, error);
}

bks_status bks_patch_jump(bks_patch *patch, const void *target, bks_error *error) {
    return branch(patch, BKS_FORM_JUMP, target, error);
}

bks_status bks_patch_set_hook(bks_patch *patch, void (*trampoline)(void), bks_hook hook,
                              void *context, bks_error *error) {
    if (!hook)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the hook is NULL");
    bks_os_lock_writers();
    uint64_t address = (uint64_t)(uintptr_t)trampoline;
    bks_status status = branch_locked(patch, BKS_FORM_CALL, address, error);
    if (status == BKS_OK) {
        patch->hook = hook;
        patch->hook_context = context;
        patch->trampoline = address;
    }
    bks_os_unlock_writers();
    return status;
}

bks_status bks_patch_bytes(bks_patch *patch, const void *bytes, size_t size, bks_error *error) {
    BKS_TRY(check_room(patch, size, error));
    BKS_TRY(check_whole(size, "the patch's size", error));
    bks_os_lock_writers();
    uint8_t *code = compose(patch, size);
    if (size)
        memcpy(code, bytes, size);
    bks_status status = install(patch, code, BKS_FORM_OTHER, error);
    bks_os_unlock_writers();
    return status;
}

bks_status bks_patch_nops(bks_patch *patch, bks_error *error) {
    return bks_patch_bytes(patch, NULL, 0, error);
}

bks_status bks_patch_restore(bks_patch *patch, bks_error *error) {
    bks_os_lock_writers();
    bks_status status = install(patch, patch->original, patch->original_form, error);
    bks_os_unlock_writers();
    return status;
}

void bks_patch_release(bks_patch *patch, bool restore) {
    /* A veneer that code may still lead to is better lost than reused. */
    bool is_unused = !restore || install(patch, patch->original, BKS_FORM_OTHER, NULL) == BKS_OK;
    if (patch->veneer.code && is_unused)
        bks_veneer_give(&patch->veneer);
    bks_registry_defer(patch, sizeof *patch);
}
