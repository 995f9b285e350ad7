#include "target/userspace/userspace.h"

#include <stdarg.h>

void bks_userspace_deinit(bks_userspace *space) {
    bks_writer_deinit(&space->mappings);
    bks_writer_deinit(&space->threads);
}

void bks_userspace_warn(bks_userspace *space, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    bks_target_warn(space->target, text);
}

bks_status bks_userspace_set_mappings(bks_userspace *space, bks_process_map map, bks_error *error) {
    map.size = sizeof map;
    map.mappings = BKS_ITEMS(space->mappings, bks_mapping);
    map.mapping_count = BKS_ITEM_COUNT(space->mappings, bks_mapping);
    return bks_target_set_mappings(space->target, &map, error);
}

void bks_userspace_bound_stack(const bks_userspace *space, bks_user_thread *thread, uint64_t sp,
                               uint64_t low, uint64_t high) {
    /* glibc and musl keep a thread's control block just above its stack. */
    if (sp < thread->thread_pointer && thread->thread_pointer < high)
        high = thread->thread_pointer;
    else if (space->main_stack < low || space->main_stack >= high)
        return;
    thread->stack_low = low;
    thread->stack_used = sp;
    thread->stack_high = high;
}

/* A thread's handle is its index plus one, since a walk from bare registers has handle 0. */
static bks_status thread_at(void *context, size_t index, bks_thread *thread) {
    const bks_userspace *space = context;
    if (index >= BKS_ITEM_COUNT(space->threads, bks_user_thread))
        return BKS_END;
    const bks_user_thread *ours = &BKS_ITEMS(space->threads, bks_user_thread)[index];
    *thread = ours->thread;
    thread->size = sizeof *thread;
    thread->handle = index + 1;
    thread->name = ours->name[0] ? ours->name : NULL;
    return BKS_OK;
}

/* Only the part above the SP. A callee may run on an array in an outer frame, and its callers then
 * lie below it. */
static bks_status stack_bounds(void *context, uint64_t handle, uint64_t sp, uint64_t *low,
                               uint64_t *high) {
    const bks_userspace *space = context;
    if (handle - 1 >= BKS_ITEM_COUNT(space->threads, bks_user_thread))
        return BKS_ERROR_NOT_FOUND;
    const bks_user_thread *thread = &BKS_ITEMS(space->threads, bks_user_thread)[handle - 1];
    *low = thread->stack_used;
    *high = thread->stack_high;
    return *low <= sp && sp < *high ? BKS_OK : BKS_ERROR_NOT_FOUND;
}

bks_status bks_userspace_make_target(bks_userspace *space, bks_accessors accessors,
                                     const bks_open_options *options, bks_error *error) {
    accessors.size = sizeof accessors;
    accessors.arch = space->arch;
    accessors.thread_at = thread_at;
    accessors.stack_bounds = stack_bounds;
    accessors.files = options ? options : &(bks_open_options){.size = sizeof *options};
    bks_status status = bks_target_create(&accessors, space, &space->target, error);
    if (status != BKS_OK)
        accessors.destroy(space);
    return status;
}
