/* A task's user registers. Entry code saves them in a struct pt_regs at the top of its stack. */
#include "user/user.h"

enum { MAX_KERNEL_FRAMES = 4096, MAX_REGISTER_WORDS = 64 };

static bool read_saved(users *self, const task *which, bks_registers *registers) {
    const register_order order = self->arch->tasks.pt_regs;
    uint64_t words[MAX_REGISTER_WORDS];
    /* A kernel that is built for FRED leaves two words above them. */
    uint64_t padding = self->symbols->at.asm_fred_entrypoint_user ? 2 * WORD : 0;
    uint64_t place = which->stack + self->symbols->stack_size - padding - self->has->pt_regs.size;
    if (!which->stack || memory_read(self->memory, place, words, order.count * WORD) != BKS_OK)
        return false;
    registers_from_words(order, words, registers);
    return true;
}

/* Returns whether the registers are all saved. Entry code that has yet to call anything may have
 * saved only some of them, or be restoring. */
static bool walk_to_entry(users *self, const task *which, bks_cursor *cursor) {
    const landmarks *at = &self->symbols->at;
    bool are_all_saved = false;
    bks_thread thread;
    task_describe(self->tasks, which, &thread);
    bks_status status = bks_cursor_init_thread(cursor, self->kernel, &thread, BKS_WALK_GUESS);
    for (size_t i = 0; status == BKS_OK && i < MAX_KERNEL_FRAMES; i++) {
        if (!within(bks_cursor_pc(cursor), at->__entry_text_start, at->__entry_text_end))
            are_all_saved = true;
        else if (!bks_cursor_at_return_address(cursor))
            are_all_saved = false;
        status = bks_cursor_step(cursor);
    }
    return are_all_saved;
}

/* A new task has its parent's registers, but ORC ends its stack without leading to them. */
static bool is_new(users *self, const bks_cursor *outermost) {
    return bks_cursor_at_return_address(outermost) &&
           matches(story_function_at(self->story, outermost), "ret_from_fork ret_from_fork_asm");
}

static void read_running(users *self, const task *which, bks_registers *registers) {
    const bks_cpu *cpu = self->arch->tasks.cpu;
    if (!which->registers)
        return;
    bks_cursor cursor;
    uint64_t pc, sp;
    bool are_all_saved = walk_to_entry(self, which, &cursor);
    if (!bks_cursor_outer_frame(&cursor, &pc, &sp)) {
        if (is_new(self, &cursor))
            (void)read_saved(self, which, registers);
        return;
    }
    if (pc == which->registers->value[cpu->pc] && sp == which->registers->value[cpu->sp]) {
        *registers = *which->registers;
        return;
    }
    if (are_all_saved && read_saved(self, which, registers) && registers->value[cpu->pc] == pc &&
        registers->value[cpu->sp] == sp)
        return;
    *registers = (bks_registers){.known = BKS_BIT(cpu->pc) | BKS_BIT(cpu->sp)};
    registers->value[cpu->pc] = pc;
    registers->value[cpu->sp] = sp;
}

void user_registers_read(users *self, const task *which, bks_registers *registers) {
    *registers = (bks_registers){0};
    if (which->is_running)
        read_running(self, which, registers);
    else
        (void)read_saved(self, which, registers);
}
