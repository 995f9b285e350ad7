/* Copies the stacks of a stopped process.
 *
 * A thread on its own stack needs just the bytes from its SP up. One on a fiber or an alternate
 * signal stack has frames in places that only a walk can tell, so it is walked there and then. */
#include <backstair/unwind.h>

#include "arch/cpu.h"
#include "image/elf/auxv.h"
#include "target/process/linux/process.h"

enum { RED_ZONE = 128, USUAL_SIZE = 6 << 10, LARGEST_STACK = 16 << 20, LARGEST_TOTAL = 1 << 30 };
enum { MAX_FRAMES = 1 << 22 };

static size_t thread_count(const bks_process *process) {
    return BKS_ITEM_COUNT(process->space.threads, bks_user_thread);
}

static bks_user_thread *thread_at(const bks_process *process, size_t index) {
    return &BKS_ITEMS(process->space.threads, bks_user_thread)[index];
}

static uint64_t sp_of(const bks_process *process, const bks_user_thread *thread) {
    return thread->thread.registers.value[bks_cpu_for(process->space.arch, false)->sp];
}

/* Its note lies beside the program headers, though not always in a segment of notes. */
static bool runs_go(bks_process *process) {
    const struct {
        uint32_t type;
        char owner[4];
    } build_id = {4, "Go"};
    uint8_t page[BKS_SMALL_PAGE];
    uint64_t headers = bks_auxiliary_value(bks_writer_span(&process->auxv), BKS_AT_PHDR);
    return bks_process_read_now(process, bks_align_down(headers, sizeof page), page, sizeof page) ==
               BKS_OK &&
           memmem(page, sizeof page, &build_id, sizeof build_id);
}

/* Touching the block now keeps its page faults out of the stop. */
void bks_process_prepare_stacks(bks_process *process) {
    process->switches_stacks = runs_go(process);
    bks_writer *bytes = &process->stacks.bytes;
    size_t size = bks_proc_count_threads(process) * USUAL_SIZE;
    if (size > bytes->size && size <= LARGEST_TOTAL)
        (void)bks_write_zeros(bytes, size - bytes->size);
}

/* Lists the thread's stack from `sp` up, if that is its own and fits the budget. */
static bool plan(bks_process *process, bks_user_thread *thread, uint64_t sp, bks_extents *extents,
                 uint64_t *budget) {
    const bks_mapping *mapping = bks_mapping_at(&process->space.mappings, sp);
    if (!mapping || (mapping->flags & BKS_MAPPING_NO_ACCESS))
        return false;
    bks_userspace_bound_stack(&process->space, thread, sp, mapping->start, mapping->end);
    if (sp < thread->stack_low || sp >= thread->stack_high ||
        thread->stack_high - sp > bks_min(LARGEST_STACK, *budget))
        return false;
    uint64_t start = sp - bks_min(RED_ZONE, sp - mapping->start);
    *budget -= thread->stack_high - sp;
    bks_write_bytes(&extents->list, &(bks_extent){start, thread->stack_high - start, NULL},
                    sizeof(bks_extent));
    return true;
}

/* An alternate signal stack may be an array on the thread's own, and then the interrupted frames
 * lie below the SP. The signal frame holds a stack_t that encloses both itself and the SP. */
static bool may_be_on_inner_stack(const bks_user_thread *thread, uint64_t sp,
                                  const bks_extent *copy) {
    struct {
        uint64_t low, flags, size;
    } stack;
    bks_span bytes = {copy->data, copy->size};
    for (uint64_t at = bks_align_up(sp, 8) - copy->start;
         bks_span_copy(bytes, at, &stack, sizeof stack); at += 8)
        if (stack.low - thread->stack_low < sp - thread->stack_low &&
            stack.size > copy->start + at - stack.low &&
            stack.size <= thread->stack_high - stack.low)
            return true;
    return false;
}

/* Everything that the walk reads stays in the cache of pages. */
static void walk_to_own_stack(bks_process *process, bks_user_thread *thread, bool is_copied,
                              bks_extents *outer, uint64_t *budget) {
    bks_userspace *space = &process->space;
    uint64_t first_sp = sp_of(process, thread);
    const bks_mapping *mapping = bks_mapping_at(&space->mappings, first_sp);
    /* For a later walk that has more tables than this one, such as those of a foreign JIT. */
    if (mapping && !is_copied)
        bks_process_keep_pages(process, first_sp, mapping->end);
    bks_cursor cursor;
    bks_cursor_init(&cursor, space->target, &thread->thread.registers, BKS_WALK_GUESS);
    for (size_t i = 0; i < MAX_FRAMES && bks_cursor_step(&cursor) == BKS_OK; i++) {
        uint64_t sp = bks_cursor_sp(&cursor);
        if (is_copied && sp - first_sp < thread->stack_high - first_sp)
            continue;
        if (plan(process, thread, sp, outer, budget))
            return;
    }
}

static bool needs_walk(const bks_process *process, const bks_user_thread *thread, bool *is_copied) {
    uint64_t sp = sp_of(process, thread);
    const bks_extent *copy = bks_last_at_or_below(&process->stacks.list, sizeof *copy, sp);
    *is_copied = copy && sp < thread->stack_high && copy->start + copy->size >= thread->stack_high;
    return thread->thread.registers.known && !thread->is_unstopped &&
           (!*is_copied || may_be_on_inner_stack(thread, sp, copy));
}

/* Leaves in the cache of pages every node and record that the same walk will need later. */
static void walk_whole(bks_process *process, const bks_user_thread *thread) {
    bks_cursor cursor;
    bks_cursor_init(&cursor, process->space.target, &thread->thread.registers, BKS_WALK_GUESS);
    for (size_t i = 0; i < MAX_FRAMES && bks_cursor_step(&cursor) == BKS_OK; i++)
        continue;
}

bks_status bks_process_copy_stacks(bks_process *process) {
    uint64_t budget = LARGEST_TOTAL;
    for (size_t i = 0; i < thread_count(process); i++) {
        bks_user_thread *thread = thread_at(process, i);
        if (!thread->is_unstopped)
            (void)plan(process, thread, sp_of(process, thread), &process->stacks, &budget);
    }
    bks_sort_by_start(&process->stacks.list, sizeof(bks_extent));
    BKS_TRY(bks_extents_fill(process, &process->stacks));

    bks_extents outer = {0};
    for (size_t i = 0; i < thread_count(process); i++) {
        bool is_copied;
        if (needs_walk(process, thread_at(process, i), &is_copied))
            walk_to_own_stack(process, thread_at(process, i), is_copied, &outer, &budget);
    }
    bks_sort_by_start(&outer.list, sizeof(bks_extent));
    BKS_TRY(bks_extents_fill(process, &outer));
    process->outer_stacks = outer;
    bool walks_all = process->registry.is_abandoned || process->switches_stacks;
    for (size_t i = 0; walks_all && i < thread_count(process); i++)
        walk_whole(process, thread_at(process, i));
    return BKS_OK;
}
