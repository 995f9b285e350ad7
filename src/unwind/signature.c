/* Signing a return address that takes the place of a signed one on AArch64. Signal-safe.
 *
 * A signature may have as few as 3 bits. So the saved word alone cannot tell which key made it, or
 * whether it has one: the callee's table decides, and the word must bear it out. */
#include "unwind/tables.h"
#include "unwind/walker.h"

enum { UNSIGNED = 1, A_KEY = 2, B_KEY = 4 };

/* The ways in which the callee may have signed its return address. */
BKS_NOINLINE static unsigned possible_keys(const bks_walker *walker) {
    /* A walk that starts at a saved return address has it from our own entry points. */
    if (!walker->callee || walker->method == BKS_METHOD_STUB)
        return UNSIGNED;
    bks_module module;
    bks_pin pin = NULL;
    bks_row row;
    bks_method method;
    bks_fault ignored;
    bool has_row = bks_target_pin_module(walker->target, walker->callee, &module, &pin) == BKS_OK &&
                   bks_module_find_row(walker->target, &module, walker->callee, false, &row,
                                       &method, &ignored) == BKS_OK;
    bks_registry_unpin(pin);
    if (!has_row)
        return UNSIGNED | A_KEY | B_KEY;
    return !(row.flags & BKS_ROW_SIGNED) ? UNSIGNED : row.flags & BKS_ROW_B_KEY ? B_KEY : A_KEY;
}

static uint64_t signed_with(unsigned key, uint64_t address, uint64_t sp) {
    return key == UNSIGNED ? address : bks_os_sign(address, sp, key == B_KEY);
}

bks_status bks_walker_sign_return(const bks_walker *walker, uint64_t *address) {
    const bks_frame_state *frame = &walker->frame;
    uint64_t old;
    BKS_TRY(bks_walker_load(walker, frame->words[BKS_ARM_PC], &old));
    uint64_t plain = bks_strip_signature(walker->target, old);
    unsigned keys = possible_keys(walker);
    /* Another process has keys of its own. */
    if (!walker->target->is_self && keys != UNSIGNED)
        return BKS_ERROR_UNSUPPORTED;
    uint64_t word = 0;
    bool found = false;
    for (unsigned key = UNSIGNED; key <= B_KEY; key <<= 1) {
        if (!(keys & key) || signed_with(key, plain, frame->sp) != old)
            continue;
        uint64_t made = signed_with(key, *address, frame->sp);
        if (found && made != word)
            return BKS_ERROR_UNSUPPORTED;
        word = made;
        found = true;
    }
    if (!found)
        return BKS_ERROR_UNSUPPORTED;
    *address = word;
    return BKS_OK;
}
