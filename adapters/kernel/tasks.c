/* Every task, and which of them were on a CPU. */
#include "arch.h"

enum { MAX_CPUS = 8192, MAX_TASKS = 1 << 22, PF_KTHREAD = 0x200000 };

typedef struct cpu_tasks {
    uint64_t current, idle;
    task *running;
} cpu_tasks;

static const char *state_name(uint64_t state) {
    enum { UNINTERRUPTIBLE = 0x2, NO_LOAD = 0x400, RT_LOCK_WAIT = 0x1000, FROZEN = 0x8000 };
    static const struct {
        uint32_t all_of;
        const char *name;
    } names[] = {{0x20, "zombie"},
                 {0x10, "dead"},
                 {0x80, "dead"},
                 {0x40, "parked"},
                 {0x08, "traced"},
                 {0x04, "stopped"},
                 {UNINTERRUPTIBLE | NO_LOAD, "idle"},
                 {UNINTERRUPTIBLE, "blocked"},
                 {RT_LOCK_WAIT, "blocked"},
                 {FROZEN, "blocked"},
                 {0x01, "sleeping"}};
    for (size_t i = 0; i < COUNT(names); i++)
        if ((state & names[i].all_of) == names[i].all_of)
            return names[i].name;
    return "runnable";
}

static bks_status add_task(kernel *self, uint64_t address, void *unused) {
    (void)unused;
    const fields *has = &self->fields;
    uint32_t pid;
    if (self->tasks.count == MAX_TASKS)
        return BKS_ERROR_LIMIT;
    if (memory_read(&self->memory, address + has->task_pid.offset, &pid, sizeof pid) != BKS_OK) {
        kernel_warn(self, "the task at 0x%" PRIx64 " cannot be read", address);
        return BKS_OK;
    }
    task added = {.address = address,
                  .stack = peek(self, address, has->task_stack),
                  .state = state_name(peek(self, address, has->task_state) |
                                      peek(self, address, has->task_exit_state)),
                  .pid = pid,
                  .cpu = (uint32_t)peek(self, address, has->task_cpu),
                  .order = (uint32_t)self->tasks.count,
                  .is_running = peek(self, address, has->task_on_cpu),
                  .is_idle = !pid,
                  .is_kernel_thread = !pid || (peek(self, address, has->task_flags) & PF_KTHREAD)};
    memory_text(&self->memory, address + has->task_comm.offset, added.name, sizeof added.name);
    return APPEND(self->tasks, added) ? BKS_OK : BKS_ERROR_NO_MEMORY;
}

static bks_status add_thread(kernel *self, uint64_t address, void *leader) {
    return address == *(uint64_t *)leader ? BKS_OK : add_task(self, address, NULL);
}

static bks_status add_process(kernel *self, uint64_t leader, void *unused) {
    const fields *has = &self->fields;
    TRY(add_task(self, leader, unused));
    uint64_t signal = peek(self, leader, has->task_signal);
    return list_each(self, signal ? signal + has->signal_threads.offset : 0, has->task_thread_node,
                     "a process's threads", add_thread, &leader);
}

static int compare_addresses(const void *first, const void *second) {
    const task *a = first;
    const task *b = second;
    return a->address != b->address ? compare(a->address, b->address) : compare(a->order, b->order);
}

static void sort_uniquely(kernel *self) {
    SORT(self->tasks, compare_addresses);
    task *tasks = self->tasks.items;
    size_t kept = 0;
    for (size_t i = 0; i < self->tasks.count; i++)
        if (!kept || tasks[i].address != tasks[kept - 1].address)
            tasks[kept++] = tasks[i];
    self->tasks.count = kept;
}

task *task_at(const kernel *self, uint64_t address) {
    size_t count = COUNT_UP_TO(self->tasks, address);
    task *last = count ? &self->tasks.items[count - 1] : NULL;
    return last && last->address == address ? last : NULL;
}

static bks_status find_tasks(kernel *self, cpu_tasks *cpus, size_t cpu_count) {
    const landmarks *at = &self->at;
    const fields *has = &self->fields;
    TRY(add_task(self, at->init_task, NULL));
    for (size_t cpu = 0; cpu < cpu_count; cpu++) {
        uint64_t queue = at->runqueues;
        if (at->__per_cpu_offset)
            queue += memory_peek(&self->memory, at->__per_cpu_offset + cpu * WORD, WORD);
        cpus[cpu].current = peek(self, queue, has->runqueue_current);
        cpus[cpu].idle = peek(self, queue, has->runqueue_idle);
        if (cpus[cpu].idle)
            TRY(add_task(self, cpus[cpu].idle, NULL));
        else if (memory_read(&self->memory, queue, &(char){0}, 1) != BKS_OK)
            kernel_warn(self, "CPU %zu's run queue cannot be read, so its idle task is missing",
                        cpu);
    }
    TRY(list_each(self, at->init_task + has->task_tasks.offset, has->task_tasks, "tasks",
                  add_process, NULL));
    /* A task leaves the list before it last leaves its CPU. */
    for (size_t cpu = 0; cpu < cpu_count; cpu++)
        if (cpus[cpu].current)
            TRY(add_task(self, cpus[cpu].current, NULL));
    sort_uniquely(self);
    return BKS_OK;
}

static bool is_on_stack(const kernel *self, const task *which, const cpu_registers *cpu) {
    return which->stack && cpu->registers.value[self->arch->sp] - which->stack < self->stack_size;
}

/* A stack tells best: in mid-switch, the run queue already names the next task. */
static void match_by_stack(kernel *self, task *which, cpu_tasks *cpus, size_t cpu_count) {
    for (size_t i = 0; i < self->cpus.count && which->cpu < cpu_count; i++)
        if (is_on_stack(self, which, &self->cpus.items[i])) {
            self->cpus.items[i].cpu = which->cpu;
            cpus[which->cpu].running = which;
        }
}

static uint32_t infer_cpu(const kernel *self, size_t index, const cpu_tasks *cpus,
                          size_t cpu_count) {
    if (self->cpus.count == cpu_count)
        return (uint32_t)index;
    /* Notes rise by CPU, so this is the first with its pid after the last one's. */
    uint32_t before = index ? self->cpus.items[index - 1].cpu : UNKNOWN_CPU;
    for (uint32_t cpu = before + 1; cpu < cpu_count; cpu++)
        if (cpus[cpu].running && cpus[cpu].running->pid == self->cpus.items[index].pid)
            return cpu;
    return UNKNOWN_CPU;
}

static void assign_registers(kernel *self, cpu_tasks *cpus, size_t cpu_count) {
    for (size_t cpu = 0; cpu < cpu_count; cpu++)
        if ((cpus[cpu].running = task_at(self, cpus[cpu].current))) {
            cpus[cpu].running->is_running = true;
            cpus[cpu].running->cpu = (uint32_t)cpu;
        }
    for (size_t i = 0; i < self->tasks.count; i++) {
        task *each = &self->tasks.items[i];
        if (!each->is_running)
            continue;
        if (each->cpu < cpu_count && !cpus[each->cpu].running)
            cpus[each->cpu].running = each;
        match_by_stack(self, each, cpus, cpu_count);
    }
    for (size_t i = 0; i < self->cpus.count; i++) {
        cpu_registers *each = &self->cpus.items[i];
        if (each->cpu == UNKNOWN_CPU)
            each->cpu = infer_cpu(self, i, cpus, cpu_count);
        if (each->cpu < cpu_count && cpus[each->cpu].running)
            cpus[each->cpu].running->registers = &each->registers;
    }
}

static void mark_running(kernel *self, cpu_tasks *cpus, size_t cpu_count) {
    assign_registers(self, cpus, cpu_count);
    uint32_t panicked;
    if (self->at.panic_cpu &&
        memory_read(&self->memory, self->at.panic_cpu, &panicked, sizeof panicked) == BKS_OK &&
        panicked < cpu_count && cpus[panicked].running)
        cpus[panicked].running->has_panicked = true;
    size_t lacking = 0;
    for (size_t i = 0; i < self->tasks.count; i++) {
        task *each = &self->tasks.items[i];
        const task *owner = each->cpu < cpu_count ? cpus[each->cpu].running : NULL;
        /* The other party to a switch has its saved registers still, or already. */
        if (owner && owner != each && owner->registers)
            each->is_running = false;
        each->has_panicked |= each->registers && each->address == self->panicked_task;
        if (each->is_running)
            each->state = "running";
        lacking += each->is_running && !each->registers;
    }
    if (lacking)
        kernel_warn(self,
                    "%zu running %s no registers in the dump; --registers takes them from the "
                    "output of QEMU's `info registers -a`",
                    lacking, lacking == 1 ? "task has" : "tasks have");
}

static bool fits_memory(const kernel *self, const cpu_registers *cpu) {
    uint64_t pc = cpu->registers.value[self->arch->pc];
    bool is_in_user_mode =
        is_user_address(pc) && is_user_address(cpu->registers.value[self->arch->sp]);
    for (size_t i = 0; i < self->tasks.count; i++) {
        const task *each = &self->tasks.items[i];
        bool is_owner = each->registers == &cpu->registers;
        if (is_on_stack(self, each, cpu))
            return is_owner;
        if (is_owner && is_in_user_mode)
            return !each->is_kernel_thread;
    }
    return is_user_address(pc) || code_at(self, pc);
}

/* Registers from another moment can give a trace that looks whole. Not all of them show it. */
static void check_given_registers(kernel *self) {
    for (size_t i = 0; self->options.registers && i < self->cpus.count; i++)
        if (!fits_memory(self, &self->cpus.items[i])) {
            kernel_warn(self,
                        "the registers given for CPU %" PRIu32 " do not fit the dump; if they are "
                        "from another moment, the running tasks' traces are false",
                        self->cpus.items[i].cpu);
            return;
        }
}

void task_describe(kernel *self, const task *which, bks_thread *thread) {
    *thread = (bks_thread){.size = sizeof *thread,
                           .id = which->pid,
                           .handle = which->address,
                           .name = which->name,
                           .state = which->state,
                           .cpu = which->cpu,
                           .flags = BKS_THREAD_HAS_CPU};
    if (which->has_panicked)
        thread->flags |= BKS_THREAD_CRASHED;
    if (which->registers)
        thread->registers = *which->registers;
    if (which->is_running || !which->stack)
        return;
    if (self->arch->read_context(self, which, &thread->registers) != BKS_OK) {
        if (!self->lacks_contexts)
            kernel_warn(self,
                        "the saved registers of some tasks, such as %" PRIu32 ", cannot be read",
                        which->pid);
        self->lacks_contexts = true;
        return;
    }
    /* A task that has never run starts at a function, rather than returning to one. */
    uint64_t pc = thread->registers.value[self->arch->pc];
    if (pc != self->at.ret_from_fork && pc != self->at.ret_from_fork_asm)
        thread->flags |= BKS_THREAD_RETURN_ADDRESS;
}

static int compare_for_listing(const void *first, const void *second) {
    const task *a = *(const task *const *)first;
    const task *b = *(const task *const *)second;
    return a->has_panicked != b->has_panicked ? compare(b->has_panicked, a->has_panicked)
                                              : compare(a->order, b->order);
}

static bks_status list_tasks(kernel *self) {
    for (size_t i = 0; i < self->tasks.count; i++) {
        const task *each = &self->tasks.items[i];
        if (self->options.keep) {
            bks_thread thread;
            task_describe(self, each, &thread);
            if (!self->options.keep(self->options.keep_context, &thread))
                continue;
        }
        if (!APPEND(self->listed, each))
            return BKS_ERROR_NO_MEMORY;
    }
    if (self->tasks.count && !self->listed.count)
        kernel_warn(self, "none of the %zu tasks passes the filters", self->tasks.count);
    SORT(self->listed, compare_for_listing);
    return BKS_OK;
}

static bool is_in_panic(kernel *self, bks_target *target, const task *which) {
    enum { DEEPEST = 64 };
    bks_thread thread;
    bks_cursor cursor;
    task_describe(self, which, &thread);
    bks_cursor_init_thread(&cursor, target, &thread, 0);
    for (int depth = 0; depth < DEEPEST; depth++) {
        const char *name = "";
        uint64_t start;
        uint64_t pc = bks_cursor_pc(&cursor) - bks_cursor_at_return_address(&cursor);
        if (code_find_function(self, pc, &name, &start) != BKS_OK)
            name = "";
        /* A CPU that came second waits there. */
        if (!strcmp(name, "panic_smp_self_stop"))
            return false;
        if (!strcmp(name, "panic") || !strcmp(name, "vpanic") || !strcmp(name, "__crash_kexec"))
            return true;
        if (bks_cursor_step(&cursor) != BKS_OK)
            break;
    }
    return false;
}

void tasks_find_panicked(kernel *self, bks_target *target) {
    for (size_t i = 0; i < self->tasks.count && !self->at.panic_cpu; i++) {
        task *each = &self->tasks.items[i];
        if (each->registers && is_in_panic(self, target, each)) {
            each->has_panicked = true;
            self->panicked_task = each->address;
            SORT(self->listed, compare_for_listing);
            return;
        }
    }
}

bks_status tasks_load(kernel *self) {
    /* A kernel without SMP has no such variable. */
    size_t cpu_count =
        smaller(memory_peek(&self->memory, self->at.nr_cpu_ids, sizeof(uint32_t)), MAX_CPUS);
    cpu_count += !cpu_count;
    cpu_tasks *cpus = calloc(cpu_count, sizeof *cpus);
    bks_status status = cpus ? find_tasks(self, cpus, cpu_count) : BKS_ERROR_NO_MEMORY;
    if (status == BKS_OK) {
        mark_running(self, cpus, cpu_count);
        check_given_registers(self);
        status = list_tasks(self);
    }
    free(cpus);
    return status;
}
