#include "target/elf/untabled.h"

#include "arch/x86_64_epilogue.h"
#include "target/elf/image.h"
#include "unwind/fallback.h"

static void describe_leaf(const bks_cpu *cpu, bks_frame_layout *layout) {
    layout->base = cpu->sp;
    layout->sp_offset = cpu->call_push;
    layout->kept = cpu->preserved;
    if (cpu->call_push)
        layout->saved = BKS_BIT(cpu->return_slot);
    else
        layout->kept |= BKS_BIT(cpu->return_slot);
}

/* glibc leaves the end of clone() and clone3() without a table, since it runs on two stacks. A
 * thread that has not yet run stands right after the system call, with a result of zero. */
static bool describe_clone(const bks_cursor *cursor, bks_frame_layout *layout) {
    /* syscall; test %rax, %rax; jl error; jz child; ret */
    static const uint8_t tail[] = {0x0f, 0x05, 0x48, 0x85, 0xc0, 0x7c, 0, 0x74, 0x01, 0xc3};
    static const uint8_t stops[] = {0, 2, 5, 7, 9};
    enum { ERROR_DISTANCE = 6 };
    bks_target *target = bks_cursor_target(cursor);
    uint64_t result;
    if (bks_cursor_at_return_address(cursor) ||
        bks_cursor_get(cursor, BKS_X86_RAX, &result) != BKS_OK)
        return false;
    for (size_t i = 0; i < BKS_COUNT(stops); i++) {
        uint8_t code[sizeof tail];
        if (bks_target_read(target, bks_cursor_pc(cursor) - stops[i], code, sizeof code) != BKS_OK)
            continue;
        code[ERROR_DISTANCE] = 0;
        if (!memcmp(code, tail, sizeof tail)) {
            describe_leaf(target->cpu, layout);
            layout->outermost = !result;
            return true;
        }
    }
    return false;
}

/* Nothing can have run at a PC in data, so the frame pointer is still the caller's, and following
 * it would skip the very function that made the wild call. */
static bool describe_wild_call(const bks_walker *walker, bks_frame_layout *layout) {
    bks_row row;
    describe_leaf(walker->target->cpu, layout);
    layout->guessed = true;
    return bks_wild_call_row(walker, &row);
}

static bool holds_return_address(const bks_walker *walker, uint64_t slot) {
    /* The test for a wild call asks the same of the word at the SP. */
    bks_walker at_slot = *walker;
    bks_row row;
    at_slot.at_return_address = false;
    at_slot.frame.sp = slot;
    bks_frame_set_value(&at_slot.frame, BKS_X86_RSP, slot);
    return bks_wild_call_row(&at_slot, &row);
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
        !holds_return_address(walker, place.sp + (uint64_t)layout->offsets[BKS_X86_RIP]))
        return false;
    count_from_frame_pointer(&place, layout);
    return true;
}

static bool describe(const bks_userspace *space, const bks_cursor *cursor,
                     bks_frame_layout *layout) {
    const bks_walker *walker = bks_const_walker_of(cursor);
    bool may_guess = walker->flags & BKS_WALK_GUESS;
    if (!walker->at_return_address && space->is_data(space, walker->frame.pc))
        return may_guess && describe_wild_call(walker, layout);
    /* A JIT's code need not keep to the ABI, and holds data among its instructions. */
    const bks_image *image = bks_image_holding(space, walker->frame.pc - walker->at_return_address);
    if (space->arch != BKS_ARCH_X86_64 || !image || image->module.file_status != BKS_OK)
        return false;
    return describe_clone(cursor, layout) || (may_guess && describe_by_epilogue(cursor, layout));
}

bks_status bks_describe_untabled(void *context, uint64_t thread, const bks_cursor *cursor,
                                 bks_frame_layout *layout) {
    (void)thread;
    return describe(context, cursor, layout) ? BKS_OK : BKS_ERROR_NOT_FOUND;
}
