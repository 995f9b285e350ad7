/* Retargeting a branch while threads run through it.
 *
 * An x86-64 processor fetches an aligned 8-byte word whole, so a change within one word is a single
 * store. A change that straddles two first turns the instruction's opening bytes into a jump to
 * itself, where arriving threads wait; the rest is written once every core has seen that.
 *
 * An AArch64 branch lies within one word, and is among the few instructions that the architecture
 * lets change under a running thread. The moves and the BLR of LLVM's own call are not. */
#include "jit/patch.h"
#include "os/code.h"
#include "os/lock.h"
#include "registry/writer.h"

enum { WORD = 8, LOAD_SIZE = 10, LOAD_OPERAND = 2, LOOP_SIZE = 2 };

/* Bytes `from` to `to` of an instruction, a word at a time. No other writer shares the words. */
static void store(uint8_t *instruction, const uint8_t *code, size_t from, size_t to) {
    while (from < to) {
        size_t skip = bks_address(instruction + from) % WORD;
        size_t length = bks_min(WORD - skip, to - from);
        uint64_t *place = (uint64_t *)(void *)(instruction + from - skip);
        uint64_t word = *place;
        memcpy((uint8_t *)&word + skip, code + from, length);
        bks_atomic_store(place, word);
        from += length;
    }
}

/* The loop's two bytes never straddle words when they are needed. If an instruction starts at a
 * word's last byte, all of a displacement, and all but the top byte of an address, lie in the next.
 */
static bks_status replace(uint8_t *instruction, const uint8_t *code, size_t size,
                          bks_error *error) {
    static const uint8_t loop[LOOP_SIZE] = {BKS_WAITING_LOOP & UINT8_MAX, BKS_WAITING_LOOP >> 8};
    size_t from = 0;
    while (from < size && instruction[from] == code[from])
        from++;
    while (size > from && instruction[size - 1] == code[size - 1])
        size--;
    uint64_t address = bks_address(instruction);
    if (from == size || (address + from) / WORD == (address + size - 1) / WORD) {
        store(instruction, code, from, size);
        return BKS_OK;
    }
    if (address % WORD == WORD - 1)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the target is not a user-space address");
    store(instruction, loop, 0, LOOP_SIZE);
    bks_status status = bks_os_sync_cores(error);
    if (status == BKS_OK) {
        store(instruction, code, LOOP_SIZE, size);
        status = bks_os_sync_cores(error);
    }
    return status;
}

static bks_status rewrite(bks_patch *patch, uint64_t destination, bks_error *error) {
    bool is_load = patch->form == BKS_FORM_LLVM_CALL;
    size_t size = is_load ? LOAD_SIZE : BKS_BRANCH_SIZE;
    void *address = bks_pointer(patch->start + bks_patch_branch_offset(patch, patch->form));
    uint8_t before[LOAD_SIZE];
    uint8_t after[LOAD_SIZE];
    memcpy(before, address, size);
    memcpy(after, address, size);
    if (is_load)
        memcpy(after + LOAD_OPERAND, &destination, sizeof destination);
    else
        bks_write_branch(after, patch->form == BKS_FORM_CALL, bks_address(address), destination);

    void *write;
    BKS_TRY(patch->arena->open_code(patch->arena, address, size, &write, error));
    bks_status status = replace(write, after, size, error);
    if (status != BKS_OK)
        store(write, before, LOOP_SIZE, size);
    store(write, status == BKS_OK ? after : before, 0, LOOP_SIZE);
    BKS_TRY(patch->arena->close_code(patch->arena, address, size, error));
    return status == BKS_OK ? bks_os_sync_cores(error) : status;
}

/* The target may be new code, which no core may run before it has serialized. */
static bks_status sync_if_code_changed(bks_error *error) {
    static uint64_t synced = UINT64_MAX;
    uint64_t changes = bks_registry_ours()->commits + bks_unsynced_patches;
    if (changes != synced)
        BKS_TRY(bks_os_sync_cores(error));
    synced = changes;
    return BKS_OK;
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
    BKS_TRY(sync_if_code_changed(error));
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
