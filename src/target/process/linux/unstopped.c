/* Blocked threads that are read without a stop.
 *
 * A stop ends some blocked calls early: a write returns short, and a timed wait starts afresh.
 * /proc gives such a thread's PC and SP without one. It is walked from those, the stacks that the
 * walk crossed are copied, and the copies count if the thread has not been on a CPU meanwhile.
 * Those of a thread in a transfer count too if it comes to lie at the same place with the same
 * stack. */
#include <backstair/unwind.h>
#include <stdlib.h>

#include "target/process/linux/process.h"

enum { ATTEMPTS = 32, MOST_STACKS = 8, MOST_FRAMES = 1 << 20, LARGEST_COPY = 16 << 20 };
/* Above the last SP: for the outermost frame, or for a later walk that gets further. */
enum { RED_ZONE = 128, LAST_FRAME = 1 << 10, UNKNOWN_FRAMES = 64 << 10 };

typedef struct reading {
    bks_extent stacks[MOST_STACKS];
    size_t count;
    bool needs_registers;
    uint64_t last_pc, last_sp; /* of the outermost frame that is no guess */
} reading;

/* A thread that was stopped for its frame pointer usually makes its call again at once. To stop it
 * each time would keep a timed wait from ever ending, so that wait is read with the same value. */
typedef struct needed_stop {
    uint64_t pc, sp, last_pc, last_sp;
    bool is_pending, has_fp;
    uint64_t fp, sleeps;
} needed_stop;

/* UINT64_MAX if it is not known. */
static uint64_t count_switches(const bks_process *process, uint64_t id) {
    bks_writer status = {0};
    (void)bks_proc_read(process, &status, "task/%" PRIu64 "/status", id);
    long willing = bks_proc_field(&status, "\nvoluntary_ctxt_switches:");
    long forced = bks_proc_field(&status, "\nnonvoluntary_ctxt_switches:");
    bks_writer_deinit(&status);
    return willing < 0 || forced < 0 ? UINT64_MAX : (uint64_t)(willing + forced);
}

/* Any run ends in a switch, unless it is still going on. */
static bool has_run(const bks_process *process, const bks_user_thread *thread) {
    bks_sleep sleep;
    return thread->switches == UINT64_MAX || !bks_read_sleep(process, thread->thread.id, &sleep) ||
           count_switches(process, thread->thread.id) != thread->switches;
}

/* Returns false if there is no room for more. */
static bool cover(const bks_process *process, reading *r, uint64_t sp, uint64_t beyond) {
    const bks_mapping *mapping = bks_mapping_at(&process->space.mappings, sp);
    if (!mapping)
        return false;
    bks_extent *last = r->count ? &r->stacks[r->count - 1] : NULL;
    if (!last || sp < last->start || last->start < mapping->start ||
        sp - last->start > LARGEST_COPY) {
        if (r->count == MOST_STACKS)
            return false;
        last = &r->stacks[r->count++];
        *last = (bks_extent){.start = sp - bks_min(RED_ZONE, sp - mapping->start)};
    }
    last->size = bks_max(last->size, sp + bks_min(beyond, mapping->end - sp) - last->start);
    return true;
}

/* Returns the cursor where it stopped. */
static bks_cursor walk(bks_process *process, const bks_thread *thread, reading *r) {
    bks_cursor cursor;
    bks_cursor_init(&cursor, process->space.target, &thread->registers, BKS_WALK_GUESS);
    bool had_fp = false; /* where the tables ended, so that a stop would make no guess better */
    bool fits = true;
    for (size_t frames = 0; fits && frames < MOST_FRAMES; frames++) {
        uint64_t fp;
        if (!bks_cursor_guessed(&cursor)) {
            had_fp = bks_cursor_get(&cursor, BKS_REGISTER_FP, &fp) == BKS_OK;
            r->last_pc = bks_cursor_pc(&cursor);
            r->last_sp = bks_cursor_sp(&cursor);
        }
        fits = cover(process, r, bks_cursor_sp(&cursor), LAST_FRAME);
        if (bks_cursor_step(&cursor) != BKS_OK)
            break;
    }
    bks_stop stop = bks_cursor_stop(&cursor, NULL, NULL);
    if (stop != BKS_STOP_END_OF_STACK)
        (void)cover(process, r, bks_cursor_sp(&cursor), UNKNOWN_FRAMES);
    bool lacks_table =
        bks_cursor_guessed(&cursor) || stop == BKS_STOP_NO_TABLE || stop == BKS_STOP_NO_MODULE;
    r->needs_registers = !fits || stop == BKS_STOP_UNKNOWN_REGISTER || (lacks_table && !had_fp);
    return cursor;
}

static bool recall_fp(const bks_process *process, uint64_t id, const bks_sleep *sleep,
                      const reading *r, uint64_t *fp) {
    const needed_stop *stop = bks_map_get(&process->needed_stops, id);
    if (!stop || !stop->has_fp || stop->pc != sleep->pc || stop->sp != sleep->sp ||
        stop->last_pc != r->last_pc || stop->last_sp != r->last_sp)
        return false;
    *fp = stop->fp;
    return bks_count_sleeps(process, id) == stop->sleeps + 1;
}

static void expect_stop(bks_process *process, uint64_t id, const bks_sleep *sleep,
                        const reading *r) {
    needed_stop *stop = bks_map_get_or_add(&process->needed_stops, id, sizeof *stop);
    if (stop)
        *stop = (needed_stop){sleep->pc, sleep->sp, r->last_pc, r->last_sp, .is_pending = true};
}

static void learn_from_stop(const bks_process *process, const bks_thread *thread) {
    const bks_cpu *cpu = bks_cpu_for(process->space.arch, false);
    const bks_registers *registers = &thread->registers;
    needed_stop *stop = bks_map_get(&process->needed_stops, thread->id);
    if (!stop || !stop->is_pending)
        return;
    stop->is_pending = false;
    stop->has_fp = (registers->known & BKS_BIT(cpu->fp)) && registers->value[cpu->sp] == stop->sp;
    stop->fp = registers->value[cpu->fp];
    stop->sleeps = bks_count_sleeps(process, thread->id);
}

/* A frame pointer that no callee has saved is still in the thread's register. */
static void find_stacks(bks_process *process, bks_thread *thread, const bks_sleep *sleep,
                        reading *r) {
    const bks_cpu *cpu = bks_cpu_for(process->space.arch, false);
    const bks_cursor end = walk(process, thread, r);
    uint64_t fp;
    bool lacks_fp = bks_cursor_stop(&end, NULL, NULL) == BKS_STOP_UNKNOWN_REGISTER &&
                    bks_cursor_get(&end, BKS_REGISTER_FP, &fp) != BKS_OK;
    if (!(lacks_fp && bks_derive_frame_pointer(cpu, &end, &fp)) &&
        !(r->needs_registers && recall_fp(process, thread->id, sleep, r, &fp)))
        return;
    thread->registers.value[cpu->fp] = fp;
    thread->registers.known |= BKS_BIT(cpu->fp);
    *r = (reading){0};
    (void)walk(process, thread, r);
}

static void drop(reading *r) {
    while (r->count)
        free(r->stacks[--r->count].data);
}

static bks_status copy(bks_process *process, reading *r) {
    for (size_t i = 0; i < r->count; i++) {
        r->stacks[i].data = malloc(r->stacks[i].size);
        if (!r->stacks[i].data)
            return BKS_ERROR_NO_MEMORY;
    }
    bks_process_gather(process, r->stacks, r->count, sizeof *r->stacks);
    return BKS_OK;
}

static bks_status keep(bks_process *process, reading *r) {
    bks_write_bytes(&process->unstopped_stacks, r->stacks, r->count * sizeof *r->stacks);
    if (process->unstopped_stacks.failed)
        return BKS_ERROR_NO_MEMORY;
    bks_sort_by_start(&process->unstopped_stacks, sizeof *r->stacks);
    r->count = 0;
    return BKS_OK;
}

static bool is_back_in_place(bks_process *process, uint64_t id, const bks_sleep *before,
                             const reading *r) {
    bks_sleep now;
    if (!bks_is_transfer(before) || !bks_find_sleep(process, id, &now) || now.pc != before->pc ||
        now.sp != before->sp)
        return false;
    reading again = {.count = r->count};
    for (size_t i = 0; i < r->count; i++)
        again.stacks[i] = (bks_extent){r->stacks[i].start, r->stacks[i].size, NULL};
    bool is_same = copy(process, &again) == BKS_OK;
    for (size_t i = 0; is_same && i < r->count; i++)
        is_same = again.stacks[i].size == r->stacks[i].size &&
                  !memcmp(again.stacks[i].data, r->stacks[i].data, r->stacks[i].size);
    drop(&again);
    return is_same;
}

/* Gives BKS_END if the thread ran meanwhile. */
static bks_status read_once(bks_process *process, bks_user_thread *thread, reading *r) {
    bks_sleep sleep;
    thread->switches = count_switches(process, thread->thread.id);
    if (!bks_find_sleep(process, thread->thread.id, &sleep))
        return BKS_END;
    if (!bks_stop_may_disturb(process, thread->thread.id, &sleep))
        return BKS_OK;
    bks_take_sleep(process->space.arch, &sleep, &thread->thread);
    process->reads_now = true;
    find_stacks(process, &thread->thread, &sleep, r);
    process->reads_now = false;
    BKS_TRY(copy(process, r));
    if (has_run(process, thread) && !is_back_in_place(process, thread->thread.id, &sleep, r))
        return BKS_END;
    if (r->needs_registers && process->may_disturb) {
        expect_stop(process, thread->thread.id, &sleep, r);
        bks_userspace_warn(&process->space,
                           "thread %" PRIu64 " had to be stopped for its registers, which may have "
                           "cut its system call short",
                           thread->thread.id);
        return BKS_OK;
    }
    thread->is_unstopped = true;
    return keep(process, r);
}

static bool stop_may_disturb(bks_process *process, bks_user_thread *thread) {
    uint64_t id = thread->thread.id;
    bks_sleep sleep;
    if (bks_find_sleep(process, id, &sleep)) {
        thread->call_pc = sleep.call < 0 ? 0 : sleep.pc;
        thread->call_sp = sleep.sp;
        return bks_stop_may_disturb(process, id, &sleep);
    }
    return bks_map_get(&process->transferring, id) &&
           !bks_state_is_dead(bks_proc_thread_state(process, (pid_t)id, NULL));
}

bks_status bks_process_read_unstopped(bks_process *process, bks_user_thread *thread) {
    if (!stop_may_disturb(process, thread))
        return BKS_OK;
    bks_status status = BKS_END;
    for (unsigned i = 0; status == BKS_END && i < ATTEMPTS; i++) {
        reading r = {0};
        status = read_once(process, thread, &r);
        drop(&r);
        if (!thread->is_unstopped)
            thread->thread.registers.known = 0;
    }
    if (status != BKS_END)
        return status;
    if (!process->may_disturb && stop_may_disturb(process, thread)) {
        bks_userspace_warn(&process->space,
                           "thread %" PRIu64 " wakes too often to be read without a stop",
                           thread->thread.id);
        thread->is_unstopped = true;
    }
    return BKS_OK;
}

/* AArch64 moves the PC back onto a call that it will restart, and does so before our stop. The
 * thread is shown where it was without us. */
static void undo_rewind(const bks_process *process, bks_user_thread *thread) {
    const bks_cpu *cpu = bks_cpu_for(process->space.arch, false);
    uint64_t *values = thread->thread.registers.value;
    if (values[cpu->pc] + cpu->code_unit == thread->call_pc && values[cpu->sp] == thread->call_sp)
        values[cpu->pc] = thread->call_pc;
}

void bks_process_check_unstopped(bks_process *process) {
    BKS_FOR_EACH (bks_user_thread, thread, process->space.threads) {
        undo_rewind(process, thread);
        learn_from_stop(process, &thread->thread);
        if (process->registry.has_changed && thread->is_unstopped &&
            thread->thread.registers.known && has_run(process, thread))
            bks_userspace_warn(&process->space,
                               "thread %" PRIu64 " ran on while the JIT changed, so its JIT frames "
                               "may be stale",
                               thread->thread.id);
    }
}

void bks_process_forget_unstopped(bks_process *process) {
    BKS_FOR_EACH (bks_extent, stack, process->unstopped_stacks)
        free(stack->data);
    bks_writer_deinit(&process->unstopped_stacks);
}
