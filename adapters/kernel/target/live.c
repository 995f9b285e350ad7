/* A snapshot of a live guest. Whatever a caller will walk is walked once in the pause, which leaves
 * each page that it needs with the guest's dump. Where the guest can be read while it runs, a
 * rehearsal first learns which pages those are, and does the work that does not depend on them. */
#include <backstair/open.h>

#include "guest/guest.h"
#include "target/kernel.h"

/* Of all tasks together, so that a damaged stack cannot keep the guest waiting. */
enum { MAX_FRAMES = 1 << 22 };

/* A name may need memory too: a module's symbols, an image's exports or a JIT's list. */
static void walk(kernel *self, bks_target *target, const bks_thread *thread, size_t *left) {
    bks_cursor cursor;
    bks_status status = bks_cursor_init_thread(&cursor, target, thread, BKS_WALK_GUESS);
    for (; status == BKS_OK && *left; --*left) {
        uint64_t address = bks_cursor_pc(&cursor) - bks_cursor_at_return_address(&cursor);
        const bks_symbol *symbol;
        bks_interruption interruption = {.size = sizeof interruption};
        (void)bks_cursor_interruption(&cursor, &interruption);
        if (target == self->users.kernel)
            (void)code_function_start(&self->code, address);
        else
            (void)bks_symbolizer_find(self->user_names, address, &symbol);
        status = bks_cursor_step(&cursor);
    }
}

static bks_status pass_over(void *context, const bks_module *module) {
    (void)context, (void)module;
    return BKS_OK;
}

static void walk_user_mode(kernel *self, uint64_t handle, bks_target **last, size_t *left) {
    bks_target *process;
    bks_thread thread;
    bks_error ignored;
    if (users_find_process(&self->users, handle, &process, &thread, &ignored) != BKS_OK)
        return;
    if (process != *last)
        bks_symbolizer_retarget(self->user_names, process);
    walk(self, process, &thread, left);
    if (self->wants_regions && process != *last)
        (void)bks_target_each_region(process, pass_over, NULL, NULL);
    *last = process;
}

static bks_status read_all(kernel *self, bks_error *error) {
    BKS_TRY(kernel_reload(self, error));
    bks_target *last = NULL;
    size_t left = MAX_FRAMES;
    bks_system system = {0};
    threads_find_panicked(self);
    (void)story_describe_system(&self->story, &system);
    if (self->options.log_only)
        (void)story_load_log(&self->story);
    BKS_FOR_EACH (task *, each, self->listed) {
        bks_thread thread;
        task_describe(&self->tasks, *each, &thread);
        (void)story_describe_wait(&self->story, *each, &thread);
        walk(self, self->users.kernel, &thread, &left);
        if (self->user_names)
            walk_user_mode(self, thread.handle, &last, &left);
    }
    if (!left)
        bks_warn(&self->warnings, "frames past the limit of %d were not read in the pause",
                 MAX_FRAMES);
    return BKS_OK;
}

bool live_is_running(kernel *self) {
    if (!self->has_symbols)
        return true;
    unsigned pc = self->arch->tasks.cpu->pc;
    bool are_all_in_user_mode = true;
    BKS_FOR_EACH (cpu_registers, cpu, self->tasks.cpus) {
        if (code_at(&self->code, cpu->registers.value[pc]))
            return true;
        are_all_in_user_mode &= is_user_address(&self->memory, cpu->registers.value[pc]);
    }
    return are_all_in_user_mode && !self->symbols.has_broken_list;
}

static bks_status read_in_pause(kernel *self, guest *from, bks_error *error) {
    const char *registers;
    BKS_TRY(guest_pause(from));
    BKS_TRY(guest_read_registers(from, &registers));
    if (!memory_has_release(&self->memory, self->vmcoreinfo))
        return bks_fail(error, BKS_ERROR_NOT_FOUND, "the kernel has gone; did the guest reboot?");
    self->tasks.cpus.size = 0;
    BKS_TRY(registers_load(&self->tasks, registers, error));
    bks_status status = read_all(self, error);
    BKS_TRY(guest_confirm_pause(from));
    return status;
}

/* The guest's own failure explains any other. */
static bks_status finish(kernel *self, guest *from, bks_status status, bks_error *error) {
    bks_status left = guest_leave(from, error);
    if (left != BKS_OK || status != BKS_OK) {
        kernel_forget(self);
        return left != BKS_OK ? left : status;
    }
    guest_report_to(from, &self->warnings);
    if (!live_is_running(self))
        bks_warn(&self->warnings, "no CPU runs this kernel's code; did the guest reboot?");
    return BKS_OK;
}

bks_status live_begin(kernel *self, bks_error *error) {
    guest *from = guest_of(self->memory.dump);
    const bks_open_options *user = self->options.user;
    const bks_symbolizer_options names = {.size = sizeof names, .flags = BKS_SYMBOLS_NAMES_ONLY};
    if (user)
        BKS_TRY(bks_symbolizer_create(self->users.kernel, &names, &self->user_names, error));
    self->wants_regions = user && !(user->flags & BKS_OPEN_STACKS_ONLY);
    self->options.registers = NULL;
    /* The first copies the processes' files, whose pages the second then has no need of. */
    for (int i = self->user_names ? 2 : 1; i > 0 && guest_runs_on(from); i--) {
        guest_drop_pages(from);
        (void)read_all(self, NULL);
    }
    return finish(self, from, read_in_pause(self, from, error), error);
}

bks_status live_refresh(kernel *self, bks_error *error) {
    guest *from = guest_of(self->memory.dump);
    bks_status status = guest_enter(from);
    if (status == BKS_OK)
        status = read_in_pause(self, from, error);
    return finish(self, from, status, error);
}
