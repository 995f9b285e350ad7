/* The C half of roots/saved_x86_64.h: a cursor whose registers lie in the frame that was built. */
#include <backstair/roots.h>

#include "jit/patch.h"
#include "os/self.h"
#include "roots/saved_x86_64.h"
#include "roots/values.h"

bks_status bks_capture_dispatch(bks_status (*use)(void *, bks_cursor *), void *context,
                                uint64_t frame);
void bks_hook_dispatch(uint64_t frame, uint64_t xsave_area);

static uint64_t offset_of(uint64_t slot) {
    if (slot == BKS_X86_RBP)
        return BKS_SAVED_RBP;
    return slot < BKS_X86_XMM0 ? BKS_SAVED_GENERAL(slot) : BKS_SAVED_XMM(slot - BKS_X86_XMM0);
}

static void start(bks_walker *walker, uint64_t frame, uint64_t slots) {
    bks_walker_init(walker, bks_target_self(), BKS_WALK_RETURN_ADDRESS);
    walker->window = bks_window_at(frame);
    for (; slots; slots &= slots - 1) {
        unsigned slot = bks_lowest_bit(slots);
        bks_frame_set_address(&walker->frame, slot, frame + offset_of(slot));
    }
    bks_frame_set_address(&walker->frame, BKS_X86_RIP, frame + BKS_SAVED_RIP);
    bks_frame_set_value(&walker->frame, BKS_X86_RSP, frame + BKS_SAVED_END);
    bks_walker_start(walker);
}

bks_status bks_capture_dispatch(bks_status (*use)(void *, bks_cursor *), void *context,
                                uint64_t frame) {
    bks_cursor cursor;
    start(bks_walker_of(&cursor), frame, BKS_HOST_CPU.preserved);
    return use(context, &cursor);
}

void bks_hook_dispatch(uint64_t frame, uint64_t xsave_area) {
    bks_cursor cursor;
    bks_walker *walker = bks_walker_of(&cursor);
    start(walker, frame, BKS_BIT(BKS_XSAVE_SLOT) - 1);
    bks_frame_set_value(&walker->frame, BKS_XSAVE_SLOT, xsave_area);
    bks_patch_run_hook(walker->frame.pc, &cursor);
}
