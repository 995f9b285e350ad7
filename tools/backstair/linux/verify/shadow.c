#include "shadow.h"

#include <stdlib.h>
#include <string.h>

#include "cli.h"

/* Stacks that were abandoned are never known to be, so only this many are kept. */
enum { MOST_SEGMENTS = 1024 };

static void remove_frames(shadow_stack *stack, size_t first, size_t end) {
    for (size_t i = first; i < end; i++)
        free(stack->frames[i].charges.items);
    if (end < stack->count)
        memmove(&stack->frames[first], &stack->frames[end],
                (stack->count - end) * sizeof *stack->frames);
    stack->count -= end - first;
}

void shadow_deinit(shadow_stack *stack) {
    remove_frames(stack, 0, stack->count);
    free(stack->frames);
    *stack = (shadow_stack){0};
}

shadow_frame *shadow_caller(const shadow_stack *stack, size_t level) {
    if (stack->adrift || level >= stack->count)
        return NULL;
    for (size_t i = 0; i < level; i++)
        if (stack->frames[stack->count - 1 - i].begins_segment)
            return NULL;
    return &stack->frames[stack->count - 1 - level];
}

static size_t end_of_segment(const shadow_stack *stack, size_t index) {
    do
        index++;
    while (index < stack->count && !stack->frames[index].begins_segment);
    return index;
}

static void limit_segments(shadow_stack *stack) {
    size_t segments = 0;
    for (size_t i = 0; stack->count >= MOST_SEGMENTS && i < stack->count; i++)
        segments += stack->frames[i].begins_segment;
    if (segments >= MOST_SEGMENTS)
        remove_frames(stack, 0, end_of_segment(stack, 0));
}

shadow_frame *shadow_push(shadow_stack *stack, uint64_t pc, uint64_t sp,
                          const bks_registers *registers) {
    bool begins_segment = stack->adrift || !stack->count;
    if (begins_segment)
        limit_segments(stack);
    if (stack->count == stack->capacity) {
        stack->capacity = 2 * stack->capacity + 16;
        stack->frames = cli_resize(stack->frames, stack->capacity, sizeof *stack->frames);
    }
    shadow_frame *frame = &stack->frames[stack->count++];
    *frame = (shadow_frame){.pc = pc, .sp = sp, .begins_segment = begins_segment};
    for (size_t i = 0; i < machine.preserved_count; i++)
        frame->preserved[i] = registers->value[machine.preserved[i]];
    stack->adrift = false;
    return frame;
}

void shadow_pop(shadow_stack *stack) {
    stack->popped = stack->frames[stack->count - 1];
    stack->popped.charges = (finding_set){0};
    stack->adrift = stack->popped.begins_segment;
    remove_frames(stack, stack->count - 1, stack->count);
}

static void reverse(shadow_frame *frames, size_t first, size_t end) {
    for (; first + 1 < end; first++, end--) {
        shadow_frame kept = frames[first];
        frames[first] = frames[end - 1];
        frames[end - 1] = kept;
    }
}

bool shadow_resume(shadow_stack *stack, uint64_t pc, uint64_t sp) {
    size_t end = stack->count;
    while (end && (stack->frames[end - 1].sp != sp || (pc && stack->frames[end - 1].pc != pc)))
        end--;
    if (!end)
        return false;
    remove_frames(stack, end, end_of_segment(stack, end - 1));
    if (end < stack->count) { /* three reversals move the segment to the top */
        size_t first = end - 1;
        while (!stack->frames[first].begins_segment)
            first--;
        reverse(stack->frames, first, end);
        reverse(stack->frames, end, stack->count);
        reverse(stack->frames, first, stack->count);
    }
    shadow_pop(stack);
    return true;
}
