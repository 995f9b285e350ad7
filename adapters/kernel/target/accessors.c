/* A kernel as a target. */
#include "guest/guest.h"
#include "target/kernel.h"

static bks_status read_memory(void *context, uint64_t address, void *buffer, size_t length) {
    return memory_read(&((kernel *)context)->memory, address, buffer, length);
}

static bks_status find_module(void *context, uint64_t pc, bks_module *module) {
    code_map *map = &((kernel *)context)->code;
    code *unit = code_at(map, pc);
    return unit ? code_describe(map, unit, pc, module) : BKS_ERROR_NOT_FOUND;
}

static bks_status module_at(void *context, size_t index, bks_module *module) {
    code_map *map = &((kernel *)context)->code;
    code *unit = code_unit(map, index);
    return unit ? code_describe(map, unit, unit->module.start, module) : BKS_END;
}

static bks_status thread_at(void *context, size_t index, bks_thread *thread) {
    kernel *self = context;
    if (index >= BKS_ITEM_COUNT(self->listed, task *))
        return BKS_END;
    const task *which = BKS_ITEMS(self->listed, task *)[index];
    task_describe(&self->tasks, which, thread);
    BKS_TRY(story_describe_crash(&self->story, thread));
    return story_describe_wait(&self->story, which, thread);
}

static bks_status describe_system(void *context, bks_system *system) {
    return story_describe_system(&((kernel *)context)->story, system);
}

static bks_status log_at(void *context, size_t index, bks_log_record *record, bks_error *error) {
    return story_log_at(&((kernel *)context)->story, index, record, error);
}

static bks_status describe_interruption(void *context, uint64_t thread, const bks_cursor *cursor,
                                        bks_interruption *interruption) {
    kernel *self = context;
    const task *which = task_at(&self->tasks, thread);
    if (!which || bks_cursor_method(cursor) == BKS_METHOD_CONTEXT)
        return BKS_ERROR_NOT_FOUND;
    return story_describe_interruption(&self->story, which, cursor, interruption);
}

static const char *warning_at(void *context, size_t index) {
    return bks_warning_at(&((kernel *)context)->warnings, index);
}

static bks_status stack_bounds(void *context, uint64_t thread, uint64_t sp, uint64_t *low,
                               uint64_t *high) {
    const kernel *self = context;
    const task *owner = task_at(&self->tasks, thread);
    if (!owner || !is_on_stack(&self->tasks, owner, sp))
        return BKS_ERROR_NOT_FOUND;
    *low = owner->stack + (sp - without_tag(&self->memory, sp));
    *high = *low + self->symbols.stack_size;
    return BKS_OK;
}

/* The PC alone does not tell, since the kernel may have called through a null pointer. */
static bool is_user_frame(kernel *self, const bks_return *frame) {
    if (!frame->interrupted || !is_user_address(&self->memory, frame->pc))
        return false;
    if (!frame->slot)
        return is_user_address(&self->memory, frame->sp);
    return self->arch->is_user_mode(&self->memory, frame->slot);
}

static bks_status fix_return(void *context, bks_return *frame) {
    kernel *self = context;
    if (frame->interrupted && self->arch->correct_interrupted)
        self->arch->correct_interrupted(&self->memory, frame);
    /* A task that has never been in user mode has zeros in place of its registers there. */
    if (is_user_frame(self, frame) || (frame->interrupted && !frame->pc && !frame->sp))
        return BKS_END;
    if (!is_return_hook(&self->symbols, frame->pc))
        return BKS_OK;
    return find_hooked_return(&self->symbols, frame->thread,
                              self->arch->hook_key(&self->memory, frame), &frame->pc);
}

static bks_status describe_frame(void *context, uint64_t thread, const bks_cursor *cursor,
                                 bks_frame_layout *layout) {
    kernel *self = context;
    bare_frame frame = {.cursor = cursor,
                        .map = &self->code,
                        .task = task_at(&self->tasks, thread),
                        .pc = bks_cursor_pc(cursor),
                        .sp = without_tag(&self->memory, bks_cursor_sp(cursor)),
                        .is_interrupted = !bks_cursor_at_return_address(cursor)};
    if (frame.is_interrupted && bks_cursor_method(cursor) == BKS_METHOD_CONTEXT &&
        is_user_address(&self->memory, frame.pc) && is_user_address(&self->memory, frame.sp)) {
        /* The CPU was in user mode. As its own caller, this frame ends the walk as usual. */
        layout->base = self->arch->tasks.cpu->sp;
        layout->kept = BKS_BIT(self->arch->tasks.cpu->pc);
        layout->interrupted = true;
        return BKS_OK;
    }
    frame.code = code_at(&self->code, frame.pc - !frame.is_interrupted);
    if (bks_cursor_get(cursor, BKS_REGISTER_FP, &frame.fp) != BKS_OK)
        return BKS_ERROR_NOT_FOUND;
    frame.fp = without_tag(&self->memory, frame.fp);
    return self->arch->describe_frame(&frame, layout);
}

static bks_status find_symbol(void *context, uint64_t address, const char **name, uint64_t *start) {
    return code_find_function(&((kernel *)context)->code, address, name, start);
}

static bks_status find_process(void *context, uint64_t handle, bks_target **process,
                               bks_thread *thread, bks_error *error) {
    kernel *self = context;
    if (guest_of(self->memory.dump) && !self->user_names)
        return bks_fail(error, BKS_ERROR_ARGUMENT,
                        "a live guest's processes are read only with bks_kernel_options.user");
    return users_find_process(&self->users, handle, process, thread, error);
}

static bks_status prepare_users(kernel *self, bks_error *error) {
    const bks_open_options implied = {.size = sizeof implied,
                                      .search = self->options.search,
                                      .search_count = self->options.search_count};
    self->users = (users){.arch = self->arch,
                          .symbols = &self->symbols,
                          .tasks = &self->tasks,
                          .story = &self->story,
                          .listed = &self->listed};
    return users_init(&self->users, self->options.user ? self->options.user : &implied, error);
}

static bks_status refresh(void *context, bks_error *error) {
    kernel *self = context;
    if (guest_of(self->memory.dump))
        return live_refresh(self, error);
    if (self->memory.dump->is_raw)
        self->tasks.cpus.size = 0;
    return kernel_reload(self, error);
}

static void destroy(void *context) {
    dump *from = ((kernel *)context)->memory.dump;
    kernel_destroy(context);
    dump_close(from);
}

bks_status kernel_make_target(kernel *self, bks_target **target, bks_error *error) {
    const bks_accessors accessors = {.size = sizeof accessors,
                                     .kind = "kernel",
                                     .arch = self->arch->tasks.cpu->arch,
                                     .pointer_auth_mask = self->memory.paging.signature_mask,
                                     .read = read_memory,
                                     .find_module = find_module,
                                     .module_at = module_at,
                                     .thread_at = thread_at,
                                     .warning_at = warning_at,
                                     .stack_bounds = stack_bounds,
                                     .fix_return = fix_return,
                                     .describe_frame = describe_frame,
                                     .find_symbol = find_symbol,
                                     .describe_system = describe_system,
                                     .log_at = log_at,
                                     .describe_interruption = describe_interruption,
                                     .refresh = refresh,
                                     .destroy = destroy,
                                     .find_process = find_process};
    BKS_TRY(prepare_users(self, error));
    BKS_TRY(bks_target_create(&accessors, self, target, error));
    self->users.kernel = *target;
    self->story.target = *target;
    threads_find_panicked(self);
    return BKS_OK;
}
