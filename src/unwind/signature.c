/* Signing a return address that takes the place of a signed one. Signal-safe.
 *
 * A signature may have as few as 3 bits. So the saved word alone cannot tell which key made it, or
 * whether it has one: the callee's table decides, and the word must bear it out. */
#include "unwind/resolve.h"

typedef enum signing { UNSIGNED, A_KEY, B_KEY, UNKNOWN } signing;

static bool cpu_can_sign(void) {
    const uint64_t in_every_signature = BKS_BIT(54);
    return bks_os_strip_signature(in_every_signature) != in_every_signature;
}

BKS_NOINLINE static signing signing_of_callee(const bks_walker *walker) {
    /* A walk that starts at a saved return address has it from our own entry points. */
    if (!walker->callee || walker->method == BKS_METHOD_STUB)
        return UNSIGNED;
    bks_row row;
    if (!bks_peek_row(walker->target, walker->callee, &row))
        return walker->target->is_self && !cpu_can_sign() ? UNSIGNED : UNKNOWN;
    if (!(row.flags & BKS_ROW_SIGNED))
        return UNSIGNED;
    return row.flags & BKS_ROW_B_KEY ? B_KEY : A_KEY;
}

static uint64_t signed_with(signing key, uint64_t address, uint64_t sp) {
    return key == UNSIGNED ? address : bks_os_sign(address, sp, key == B_KEY);
}

bks_status bks_walker_sign_return(const bks_walker *walker, uint64_t *address) {
    const bks_frame_state *frame = &walker->frame;
    uint64_t old;
    BKS_TRY(bks_walker_load(walker, frame->words[walker->target->cpu->pc], &old));
    signing key = signing_of_callee(walker);
    /* Another process has keys of its own. */
    if (key == UNKNOWN || (key != UNSIGNED && !walker->target->is_self) ||
        signed_with(key, bks_strip_signature(walker->target, old), frame->sp) != old)
        return BKS_ERROR_UNSUPPORTED;
    *address = signed_with(key, *address, frame->sp);
    return BKS_OK;
}
