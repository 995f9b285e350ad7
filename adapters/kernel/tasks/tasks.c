#include "tasks/tasks.h"

#include "base/advice.h"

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
    for (size_t i = 0; i < BKS_COUNT(names); i++)
        if ((state & names[i].all_of) == names[i].all_of)
            return names[i].name;
    return "runnable";
}

static bks_status add_task(tasks *self, uint64_t address) {
    const fields *has = &self->symbols->fields;
    uint32_t pid;
    if (BKS_ITEM_COUNT(self->all, task) == MAX_TASKS)
        return BKS_ERROR_LIMIT;
    if (memory_read(self->memory, address + has->task_pid.offset, &pid, sizeof pid) != BKS_OK) {
        bks_warn(self->warnings, "the task at 0x%" PRIx64 " cannot be read", address);
        return BKS_OK;
    }
    task added = {.address = address,
                  .stack = peek(self->memory, address, has->task_stack),
                  .state = state_name(peek(self->memory, address, has->task_state) |
                                      peek(self->memory, address, has->task_exit_state)),
                  .pid = pid,
                  .cpu = (uint32_t)peek(self->memory, address, has->task_cpu),
                  .order = (uint32_t)BKS_ITEM_COUNT(self->all, task),
                  .is_running = peek(self->memory, address, has->task_on_cpu),
                  .is_idle = !pid,
                  .is_kernel_thread =
                      !pid || (peek(self->memory, address, has->task_flags) & PF_KTHREAD)};
    memory_text(self->memory, address + has->task_comm.offset, added.name, sizeof added.name);
    return BKS_APPEND(self->all, added) ? BKS_OK : BKS_ERROR_NO_MEMORY;
}

typedef struct process {
    tasks *list;
    uint64_t leader;
} process;

static bks_status add_thread(void *context, uint64_t address) {
    const process *owner = context;
    return address == owner->leader ? BKS_OK : add_task(owner->list, address);
}

static bks_status add_process(void *context, uint64_t leader) {
    tasks *self = context;
    const fields *has = &self->symbols->fields;
    BKS_TRY(add_task(self, leader));
    uint64_t signal = peek(self->memory, leader, has->task_signal);
    return list_each(self->symbols, signal ? signal + has->signal_threads.offset : 0,
                     has->task_thread_node, "a process's threads", add_thread,
                     &(process){self, leader});
}

static int compare_addresses(const void *first, const void *second) {
    const task *a = first;
    const task *b = second;
    return a->address != b->address ? bks_compare(a->address, b->address)
                                    : bks_compare(a->order, b->order);
}

static void sort_uniquely(tasks *self) {
    task *all = BKS_ITEMS(self->all, task);
    size_t kept = 0;
    bks_sort(&self->all, sizeof *all, compare_addresses);
    BKS_FOR_EACH (task, each, self->all)
        if (!kept || each->address != all[kept - 1].address)
            all[kept++] = *each;
    self->all.size = kept * sizeof *all;
}

task *task_at(const tasks *self, uint64_t address) {
    task *last = bks_last_at_or_below(&self->all, sizeof *last, address);
    return last && last->address == address ? last : NULL;
}

static bks_status find_tasks(tasks *self, cpu_tasks *cpus, size_t cpu_count) {
    const landmarks *at = &self->symbols->at;
    const fields *has = &self->symbols->fields;
    BKS_TRY(add_task(self, at->init_task));
    for (size_t cpu = 0; cpu < cpu_count; cpu++) {
        uint64_t queue = at->runqueues;
        if (at->__per_cpu_offset)
            queue += memory_peek(self->memory, at->__per_cpu_offset + cpu * WORD, WORD);
        cpus[cpu].current = peek(self->memory, queue, has->runqueue_current);
        cpus[cpu].idle = peek(self->memory, queue, has->runqueue_idle);
        if (cpus[cpu].idle)
            BKS_TRY(add_task(self, cpus[cpu].idle));
        else if (memory_read(self->memory, queue, &(char){0}, 1) != BKS_OK)
            bks_warn(self->warnings,
                     "CPU %zu's run queue cannot be read, so its idle task is missing", cpu);
    }
    BKS_TRY(list_each(self->symbols, at->init_task + has->task_tasks.offset, has->task_tasks,
                      "tasks", add_process, self));
    /* A task leaves the list before it last leaves its CPU. */
    for (size_t cpu = 0; cpu < cpu_count; cpu++)
        if (cpus[cpu].current)
            BKS_TRY(add_task(self, cpus[cpu].current));
    sort_uniquely(self);
    return BKS_OK;
}

/* A stack tells best: in mid-switch, the run queue already names the next task. */
static void match_by_stack(tasks *self, task *which, cpu_tasks *cpus, size_t cpu_count) {
    BKS_FOR_EACH (cpu_registers, saved, self->cpus)
        if (which->cpu < cpu_count &&
            is_on_stack(self, which, saved->registers.value[self->rules->cpu->sp])) {
            saved->cpu = which->cpu;
            cpus[which->cpu].running = which;
        }
}

static uint32_t infer_cpu(const tasks *self, size_t index, const cpu_tasks *cpus,
                          size_t cpu_count) {
    const cpu_registers *saved = BKS_ITEMS(self->cpus, cpu_registers);
    if (BKS_ITEM_COUNT(self->cpus, cpu_registers) == cpu_count)
        return (uint32_t)index;
    /* Notes rise by CPU, so this is the first with its pid after the last one's. */
    uint32_t before = index ? saved[index - 1].cpu : UNKNOWN_CPU;
    for (uint32_t cpu = before + 1; cpu < cpu_count; cpu++)
        if (cpus[cpu].running && cpus[cpu].running->pid == saved[index].pid)
            return cpu;
    return UNKNOWN_CPU;
}

static void assign_registers(tasks *self, cpu_tasks *cpus, size_t cpu_count) {
    for (size_t cpu = 0; cpu < cpu_count; cpu++) {
        cpus[cpu].running = task_at(self, cpus[cpu].current);
        if (cpus[cpu].running) {
            cpus[cpu].running->is_running = true;
            cpus[cpu].running->cpu = (uint32_t)cpu;
        }
    }
    BKS_FOR_EACH (task, each, self->all) {
        if (!each->is_running)
            continue;
        if (each->cpu < cpu_count && !cpus[each->cpu].running)
            cpus[each->cpu].running = each;
        match_by_stack(self, each, cpus, cpu_count);
    }
    for (size_t i = 0; i < BKS_ITEM_COUNT(self->cpus, cpu_registers); i++) {
        cpu_registers *each = &BKS_ITEMS(self->cpus, cpu_registers)[i];
        if (each->cpu == UNKNOWN_CPU)
            each->cpu = infer_cpu(self, i, cpus, cpu_count);
        if (each->cpu < cpu_count && cpus[each->cpu].running)
            cpus[each->cpu].running->registers = &each->registers;
    }
}

static void mark_running(tasks *self, cpu_tasks *cpus, size_t cpu_count) {
    assign_registers(self, cpus, cpu_count);
    uint64_t place = self->symbols->at.panic_cpu;
    uint32_t panicked;
    if (place && memory_read(self->memory, place, &panicked, sizeof panicked) == BKS_OK &&
        panicked < cpu_count && cpus[panicked].running)
        cpus[panicked].running->has_panicked = true;
    size_t lacking = 0;
    BKS_FOR_EACH (task, each, self->all) {
        const task *owner = each->cpu < cpu_count ? cpus[each->cpu].running : NULL;
        /* The other party to a switch has its saved registers still, or already. */
        if (owner && owner != each && owner->registers)
            each->is_running = false;
        if (each->is_running)
            each->state = "running";
        lacking += each->is_running && !each->registers;
    }
    if (lacking)
        bks_warn(self->warnings,
                 "%zu running %s no registers in the dump; from the output of QEMU's `info "
                 "registers -a`, " BKS_GIVE_REGISTERS,
                 lacking, lacking == 1 ? "task has" : "tasks have");
}

void task_describe(tasks *self, const task *which, bks_thread *thread) {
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
    uint64_t context = which->address + self->symbols->fields.task_context.offset;
    if (self->rules->read_context(self->symbols, context, &thread->registers) != BKS_OK) {
        if (!self->lacks_contexts)
            bks_warn(self->warnings,
                     "the saved registers of some tasks, such as %" PRIu32 ", cannot be read",
                     which->pid);
        self->lacks_contexts = true;
        return;
    }
    /* A task that has never run starts at a function, rather than returning to one. */
    uint64_t pc = thread->registers.value[self->rules->cpu->pc];
    if (pc != self->symbols->at.ret_from_fork && pc != self->symbols->at.ret_from_fork_asm)
        thread->flags |= BKS_THREAD_RETURN_ADDRESS;
}

bks_status tasks_load(tasks *self) {
    /* A kernel without SMP has no such variable. */
    size_t cpu_count = bks_min(
        memory_peek(self->memory, self->symbols->at.nr_cpu_ids, sizeof(uint32_t)), MAX_CPUS);
    cpu_count += !cpu_count;
    self->lacks_contexts = false;
    cpu_tasks *cpus = calloc(cpu_count, sizeof *cpus);
    bks_status status = cpus ? find_tasks(self, cpus, cpu_count) : BKS_ERROR_NO_MEMORY;
    if (status == BKS_OK)
        mark_running(self, cpus, cpu_count);
    free(cpus);
    return status;
}
