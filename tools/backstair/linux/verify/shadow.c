#include "shadow.h"

#include <string.h>

#include "cli.h"

/* Stacks that were abandoned are never known to be, so only this many are kept. */
enum { MOST_SEGMENTS = 1024 };

static size_t count_of(const shadow_stack *stack) {
    return BKS_ITEM_COUNT(stack->frames, shadow_frame);
}

static shadow_frame *frame_at(const shadow_stack *stack, size_t index) {
    return &BKS_ITEMS(stack->frames, shadow_frame)[index];
}

static void remove_frames(shadow_stack *stack, size_t first, size_t end) {
    for (size_t i = first; i < end; i++)
        bks_writer_deinit(&frame_at(stack, i)->charges);
    if (end < count_of(stack))
        memmove(frame_at(stack, first), frame_at(stack, end),
                (count_of(stack) - end) * sizeof(shadow_frame));
    stack->frames.size -= (end - first) * sizeof(shadow_frame);
}

void shadow_deinit(shadow_stack *stack) {
    remove_frames(stack, 0, count_of(stack));
    bks_writer_deinit(&stack->frames);
    *stack = (shadow_stack){0};
}

shadow_frame *shadow_caller(const shadow_stack *stack, size_t level) {
    if (stack->adrift || level >= count_of(stack))
        return NULL;
    for (size_t i = 0; i < level; i++)
        if (frame_at(stack, count_of(stack) - 1 - i)->begins_segment)
            return NULL;
    return frame_at(stack, count_of(stack) - 1 - level);
}

static size_t end_of_segment(const shadow_stack *stack, size_t index) {
    do
        index++;
    while (index < count_of(stack) && !frame_at(stack, index)->begins_segment);
    return index;
}

static void limit_segments(shadow_stack *stack) {
    size_t segments = 0;
    for (size_t i = 0; count_of(stack) >= MOST_SEGMENTS && i < count_of(stack); i++)
        segments += frame_at(stack, i)->begins_segment;
    if (segments >= MOST_SEGMENTS)
        remove_frames(stack, 0, end_of_segment(stack, 0));
}

shadow_frame *shadow_push(shadow_stack *stack, uint64_t pc, uint64_t sp,
                          const bks_registers *registers) {
    bool begins_segment = stack->adrift || !count_of(stack);
    if (begins_segment)
        limit_segments(stack);
    shadow_frame *frame = cli_append(&stack->frames, sizeof *frame);
    *frame = (shadow_frame){.pc = pc, .sp = sp, .begins_segment = begins_segment};
    for (size_t i = 0; i < machine.preserved_count; i++)
        frame->preserved[i] = registers->value[machine.preserved[i]];
    stack->adrift = false;
    return frame;
}

void shadow_pop(shadow_stack *stack) {
    stack->popped = *frame_at(stack, count_of(stack) - 1);
    stack->popped.charges = (finding_set){0};
    stack->adrift = stack->popped.begins_segment;
    remove_frames(stack, count_of(stack) - 1, count_of(stack));
}

static void reverse(shadow_stack *stack, size_t first, size_t end) {
    shadow_frame *frames = frame_at(stack, 0);
    for (; first + 1 < end; first++, end--) {
        shadow_frame kept = frames[first];
        frames[first] = frames[end - 1];
        frames[end - 1] = kept;
    }
}

bool shadow_resume(shadow_stack *stack, uint64_t pc, uint64_t sp) {
    size_t end = count_of(stack);
    while (end &&
           (frame_at(stack, end - 1)->sp != sp || (pc && frame_at(stack, end - 1)->pc != pc)))
        end--;
    if (!end)
        return false;
    remove_frames(stack, end, end_of_segment(stack, end - 1));
    if (end < count_of(stack)) { /* three reversals move the segment to the top */
        size_t first = end - 1;
        while (!frame_at(stack, first)->begins_segment)
            first--;
        reverse(stack, first, end);
        reverse(stack, end, count_of(stack));
        reverse(stack, first, count_of(stack));
    }
    shadow_pop(stack);
    return true;
}
