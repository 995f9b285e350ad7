#include "target/elf/untabled.h"

#include "arch/x86_64_epilogue.h"
#include "target/elf/image.h"
#include "unwind/fallback.h"

static bool holds_return_address(bks_target *target, uint64_t slot) {
    uint64_t pc;
    return bks_target_read(target, slot, &pc, sizeof pc) == BKS_OK && bks_follows_call(target, pc);
}

/* So that a frame that does keep a frame pointer is reported as such. */
static void count_from_frame_pointer(const bks_x86_place *place, bks_frame_layout *layout) {
    int32_t distance = layout->offsets[BKS_X86_RIP] - (int32_t)sizeof(uint64_t);
    if (!(layout->saved & BKS_BIT(BKS_X86_RBP)) || place->fp != place->sp + (uint64_t)distance)
        return;
    layout->base = BKS_X86_RBP;
    layout->sp_offset -= distance;
    for (size_t i = 0; i < BKS_COUNT(layout->offsets); i++)
        layout->offsets[i] -= distance;
}

static bool describe_by_epilogue(const bks_cursor *cursor, bks_frame_layout *layout) {
    const bks_walker *walker = bks_const_walker_of(cursor);
    bks_row row;
    if (bks_stub_row(walker, &row))
        return false;
    bks_x86_place place = {walker->frame.pc, walker->frame.sp, 0, walker->at_return_address};
    if (bks_cursor_get(cursor, BKS_REGISTER_FP, &place.fp) != BKS_OK)
        place.fp = 0;
    if (!bks_x86_follow_to_return(&walker->target->memory, &place, layout) ||
        !holds_return_address(walker->target, place.sp + (uint64_t)layout->offsets[BKS_X86_RIP]))
        return false;
    count_from_frame_pointer(&place, layout);
    return true;
}

static bool describe(const bks_userspace *space, const bks_cursor *cursor,
                     bks_frame_layout *layout) {
    const bks_walker *walker = bks_const_walker_of(cursor);
    if (!(walker->flags & BKS_WALK_GUESS) || bks_at_wild_call(walker, true))
        return false;
    /* A JIT's code need not keep to the ABI, and holds data among its instructions. */
    const bks_image *image = bks_image_holding(space, walker->frame.pc - walker->at_return_address);
    if (space->arch != BKS_ARCH_X86_64 || !image || image->module.file_status != BKS_OK)
        return false;
    return describe_by_epilogue(cursor, layout);
}

bks_status bks_describe_untabled(void *context, uint64_t thread, const bks_cursor *cursor,
                                 bks_frame_layout *layout) {
    (void)thread;
    return describe(context, cursor, layout) ? BKS_OK : BKS_ERROR_NOT_FOUND;
}
