/* Retargeting a branch while threads run through it. */
#include "jit/patch.h"
#include "os/lock.h"

enum { LOAD_SIZE = 10, LOAD_OPERAND = 2 };

static bks_status rewrite(bks_patch *patch, uint64_t destination, bks_error *error) {
    bool is_load = patch->form == BKS_FORM_LLVM_CALL;
    size_t size = is_load ? LOAD_SIZE : BKS_BRANCH_SIZE;
    void *address = bks_pointer(patch->start + bks_patch_branch_offset(patch, patch->form));
    uint8_t after[LOAD_SIZE];
    memcpy(after, address, size);
    if (is_load)
        memcpy(after + LOAD_OPERAND, &destination, sizeof destination);
    else
        bks_write_branch(after, patch->form == BKS_FORM_CALL, bks_address(address), destination);
    return bks_code_rewrite(patch->arena, address, after, size, error);
}

static bks_status retarget(bks_patch *patch, uint64_t target, bks_error *error) {
    uint64_t id = patch->record->view.id;
    if (patch->form == BKS_FORM_OTHER)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "site %" PRIu64 " holds no call or jump", id);
    if (!target && (!patch->hook || patch->form == BKS_FORM_JUMP))
        return bks_fail(error, BKS_ERROR_ARGUMENT, "site %" PRIu64 " has no hook to call", id);
    if (patch->form == BKS_FORM_LLVM_CALL && !BKS_LLVM_CALL_CAN_CHANGE)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "LLVM's call at site %" PRIu64 " cannot change while it runs on this CPU; "
                        "use bks_patch_call() once",
                        id);
    if (patch->form == BKS_FORM_LLVM_CALL && !bks_patch_is_live(patch))
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "the code of site %" PRIu64 " cannot change while it runs; use "
                        "bks_patch_call() once, or BKS_BACKING_DUAL",
                        id);
    target = target ? target : patch->trampoline;
    BKS_TRY(bks_code_sync_if_changed(error));
    if (patch->form == BKS_FORM_LLVM_CALL)
        return rewrite(patch, target, error);
    uint64_t destination;
    BKS_TRY(bks_patch_route(patch, target, &destination, error));
    bool uses_veneer = destination != target;
    if (uses_veneer)
        bks_atomic_store(patch->veneer.slot, target);
    if (!uses_veneer || !patch->uses_veneer)
        BKS_TRY(rewrite(patch, destination, error));
    patch->uses_veneer = uses_veneer;
    return BKS_OK;
}

bks_status bks_patch_retarget(bks_patch *patch, const void *target, bks_error *error) {
    bks_os_lock_writers();
    bks_status status = retarget(patch, bks_address(target), error);
    bks_os_unlock_writers();
    return status;
}
