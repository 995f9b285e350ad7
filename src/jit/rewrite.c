/* Changing an instruction of committed code while threads run through it.
 *
 * An x86-64 processor fetches an aligned 8-byte word whole, so a change within one word is a single
 * store. A change that straddles two first turns the instruction's opening bytes into a jump to
 * itself, where arriving threads wait; the rest is written once every core has seen that.
 *
 * An AArch64 branch lies within one word, and is among the few instructions that the architecture
 * lets change under a running thread. The moves and the BLR of LLVM's own call are not. */
#include "jit/jit.h"
#include "jit/patch.h"
#include "os/code.h"
#include "os/lock.h"
#include "os/private_code.h"
#include "registry/writer.h"

enum { WORD = 8, CACHE_LINE = 64, LOOP_SIZE = 2 };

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

/* These two bytes may straddle words. Within a cache line, x86-64 still stores them at once. */
BKS_UNSANITIZED static void store_opening(uint8_t *instruction, const uint8_t *code) {
    uint16_t opening;
    memcpy(&opening, code, sizeof opening);
    *(volatile uint16_t *)(void *)instruction = opening;
}

static bool changes_one_word(uint64_t address, const uint8_t *before, const uint8_t *after,
                             size_t size) {
    size_t from = 0;
    while (from < size && before[from] == after[from])
        from++;
    while (size > from && before[size - 1] == after[size - 1])
        size--;
    return from == size || (address + from) / WORD == (address + size - 1) / WORD;
}

/* If an instruction starts at a line's last byte, all of a displacement, and all but the top byte
 * of an address, lie in the next word. So a retarget always passes. */
static bks_status check_change(const void *address, const uint8_t *after, size_t size,
                               bks_error *error) {
    if (changes_one_word(bks_address(address), address, after, size))
        return BKS_OK;
    if (BKS_CODE_UNIT > 1)
        return bks_fail(error, BKS_ERROR_ARGUMENT,
                        "on this CPU, a change must lie within one aligned 8-byte word");
    if (bks_address(address) % CACHE_LINE == CACHE_LINE - 1)
        return bks_fail(error, BKS_ERROR_ARGUMENT,
                        "the code at %p starts at the last byte of a cache line, so a change to it "
                        "must lie within one aligned 8-byte word",
                        address);
    return BKS_OK;
}

static bks_status replace(uint8_t *instruction, const uint8_t *before, const uint8_t *after,
                          size_t size, bks_error *error) {
    static const uint8_t loop[LOOP_SIZE] = {BKS_WAITING_LOOP & UINT8_MAX, BKS_WAITING_LOOP >> 8};
    if (changes_one_word(bks_address(instruction), before, after, size)) {
        store(instruction, after, 0, size);
        return BKS_OK;
    }
    store_opening(instruction, loop);
    bks_status status = bks_os_sync_cores(error);
    if (status == BKS_OK) {
        store(instruction, after, LOOP_SIZE, size);
        status = bks_os_sync_cores(error);
    }
    if (status != BKS_OK)
        store(instruction, before, LOOP_SIZE, size);
    store_opening(instruction, status == BKS_OK ? after : before);
    return status;
}

static bks_status rewrite_open_code(bks_arena *arena, void *address, const uint8_t *after,
                                    size_t size, bks_error *error) {
    uint8_t before[BKS_LARGEST_REWRITE];
    memcpy(before, address, size);
    void *write;
    BKS_TRY(arena->open_code(arena, address, size, &write, error));
    bks_status status = replace(write, before, after, size, error);
    bks_status closing = arena->close_code(arena, address, size, status == BKS_OK ? error : NULL);
    if (closing != BKS_OK) /* then `write` is a copy that has yet to run */
        memcpy(write, before, size);
    return status == BKS_OK ? closing : status;
}

bks_status bks_code_rewrite(bks_arena *arena, void *address, const uint8_t *after, size_t size,
                            bks_error *error) {
    BKS_TRY(check_change(address, after, size, error));
    if (arena->patches_live) {
        BKS_TRY(rewrite_open_code(arena, address, after, size, error));
    } else {
        BKS_TRY(bks_os_swap_private(address, after, size, BKS_ACCESS_EXECUTE, error));
        bks_os_flush_code(address, size);
    }
    return bks_os_sync_cores(error);
}

bks_status bks_code_sync_if_changed(bks_error *error) {
    static uint64_t synced = UINT64_MAX;
    uint64_t changes = bks_registry_ours()->commits + bks_unsynced_patches;
    if (changes != synced)
        BKS_TRY(bks_os_sync_cores(error));
    synced = changes;
    return BKS_OK;
}

static bks_status rewrite_locked(bks_jit *jit, void *address, const void *bytes, size_t size,
                                 bks_error *error) {
    const bks_entry *entry = bks_entry_find(bks_address(address));
    if (!entry || entry->jit != jit ||
        !bks_fits(bks_address(address) - entry->record.start, size, entry->record.code_size))
        return bks_fail(error, BKS_ERROR_NOT_FOUND,
                        "no committed region of this JIT holds %zu bytes at %p", size, address);
    if (entry->adopted)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "the code at %p was adopted, so its pages are yours to change", address);
    BKS_TRY(bks_code_sync_if_changed(error));
    return bks_code_rewrite(jit->arena, address, bytes, size, error);
}

bks_status bks_jit_rewrite(bks_jit *jit, void *address, const void *bytes, size_t size,
                           bks_error *error) {
    if (!size || size > BKS_LARGEST_REWRITE || (size | bks_address(address)) % BKS_CODE_UNIT)
        return bks_fail(error, BKS_ERROR_ARGUMENT,
                        "a rewrite takes whole instructions, of 1 to %d bytes",
                        BKS_LARGEST_REWRITE);
    bks_os_lock_writers();
    bks_status status = rewrite_locked(jit, address, bytes, size, error);
    bks_os_unlock_writers();
    return status;
}
