/* The C half of roots/saved_aarch64.h: a cursor whose registers lie in the frame that was built. */
#include <backstair/roots.h>

#include "jit/patch.h"
#include "os/self.h"
#include "roots/saved_aarch64.h"
#include "unwind/walker.h"

_Static_assert(BKS_ARM_SAVED_END - BKS_ARM_SAVED_GENERAL(0) == BKS_A64_HOOKED_GENERAL &&
                   BKS_ARM_SAVED_END - BKS_ARM_SAVED_VECTOR(0) == BKS_A64_HOOKED_VECTOR,
               "the CPU's table describes this frame");

enum { VENEER_REGISTER = 16, FIRST_SLOTTED_VECTOR = 8 };

bks_status bks_capture_dispatch(bks_status (*use)(void *, bks_cursor *), void *context,
                                uint64_t frame);
void bks_arm_hook_dispatch(uint64_t frame);

static uint64_t offset_of(uint64_t slot) {
    if (slot > BKS_ARM_PC)
        return BKS_ARM_SAVED_VECTOR(slot - (BKS_ARM_PC + 1) + FIRST_SLOTTED_VECTOR);
    return slot == BKS_ARM_FP ? BKS_ARM_SAVED_FP : BKS_ARM_SAVED_GENERAL(slot);
}

static void start(bks_walker *walker, uint64_t frame, uint64_t scratch) {
    bks_walker_init(walker, bks_target_self(), BKS_WALK_RETURN_ADDRESS);
    walker->window = bks_window_at(frame);
    for (uint64_t slots = BKS_HOST_CPU.preserved | scratch; slots; slots &= slots - 1) {
        unsigned slot = bks_lowest_bit(slots);
        bks_frame_set_address(&walker->frame, slot, frame + offset_of(slot));
    }
    bks_frame_set_address(&walker->frame, BKS_ARM_PC, frame + BKS_ARM_SAVED_PC);
    bks_frame_set_value(&walker->frame, BKS_ARM_SP, frame + BKS_ARM_SAVED_END);
    bks_walker_start(walker);
}

bks_status bks_capture_dispatch(bks_status (*use)(void *, bks_cursor *), void *context,
                                uint64_t frame) {
    bks_cursor cursor;
    start(bks_walker_of(&cursor), frame, 0);
    return use(context, &cursor);
}

void bks_arm_hook_dispatch(uint64_t frame) {
    bks_cursor cursor;
    bks_walker *walker = bks_walker_of(&cursor);
    start(walker, frame, (BKS_BIT(BKS_ARM_X19) - 1) & ~BKS_BIT(VENEER_REGISTER));
    bks_patch_run_hook(walker->frame.pc, &cursor);
}

bks_status bks_patch_hook(bks_patch *patch, bks_hook hook, void *context, bks_error *error) {
    return bks_patch_set_hook(patch, bks_arm_trampoline, hook, context, error);
}
