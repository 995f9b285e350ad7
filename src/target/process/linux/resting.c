/* Threads that are read where they lie.
 *
 * A stop ends some blocked calls early: a write returns short, and a timed wait starts afresh.
 * /proc gives such a thread's PC and SP without one. It is walked from those, the stacks that the
 * walk crossed are copied, and the copies count if the thread has not been on a CPU meanwhile. */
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
} reading;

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

static void walk(bks_process *process, const bks_thread *thread, reading *r) {
    bks_cursor cursor;
    bks_cursor_init(&cursor, process->space.target, &thread->registers, BKS_WALK_GUESS);
    bool had_fp = false; /* where the tables ended, so that a stop would make no guess better */
    bool fits = true;
    for (size_t frames = 0; fits && frames < MOST_FRAMES; frames++) {
        uint64_t fp;
        if (!bks_cursor_guessed(&cursor))
            had_fp = bks_cursor_get(&cursor, BKS_REGISTER_FP, &fp) == BKS_OK;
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
    bks_write_bytes(&process->resting_stacks, r->stacks, r->count * sizeof *r->stacks);
    if (process->resting_stacks.failed)
        return BKS_ERROR_NO_MEMORY;
    bks_sort_by_start(&process->resting_stacks, sizeof *r->stacks);
    r->count = 0;
    return BKS_OK;
}

/* Gives BKS_END if the thread ran meanwhile. */
static bks_status read_once(bks_process *process, bks_user_thread *thread, reading *r) {
    bks_sleep sleep;
    thread->switches = count_switches(process, thread->thread.id);
    if (!bks_read_sleep(process, thread->thread.id, &sleep))
        return BKS_END;
    if (!bks_stop_may_disturb(process, thread->thread.id, &sleep))
        return BKS_OK;
    bks_take_sleep(process->space.arch, &sleep, &thread->thread);
    process->reads_now = true;
    walk(process, &thread->thread, r);
    process->reads_now = false;
    BKS_TRY(copy(process, r));
    if (has_run(process, thread))
        return BKS_END;
    if (r->needs_registers && process->may_disturb) {
        bks_userspace_warn(&process->space,
                           "thread %" PRIu64 " had to be stopped for its registers, which may have "
                           "cut its system call short",
                           thread->thread.id);
        return BKS_OK;
    }
    thread->is_resting = true;
    return keep(process, r);
}

static bool is_in_fragile_call(const bks_process *process, uint64_t id) {
    bks_sleep sleep;
    return bks_read_sleep(process, id, &sleep) && bks_stop_may_disturb(process, id, &sleep);
}

bks_status bks_process_try_resting(bks_process *process, bks_user_thread *thread) {
    if (!is_in_fragile_call(process, thread->thread.id))
        return BKS_OK;
    bks_status status = BKS_END;
    for (unsigned i = 0; status == BKS_END && i < ATTEMPTS; i++) {
        reading r = {0};
        status = read_once(process, thread, &r);
        drop(&r);
        if (!thread->is_resting)
            thread->thread.registers.known = 0;
    }
    if (status != BKS_END)
        return status;
    if (!process->may_disturb && is_in_fragile_call(process, thread->thread.id)) {
        bks_userspace_warn(&process->space,
                           "thread %" PRIu64 " wakes too often to be read without a stop",
                           thread->thread.id);
        thread->is_resting = true;
    }
    return BKS_OK;
}

void bks_process_check_resting(bks_process *process) {
    BKS_FOR_EACH (bks_user_thread, thread, process->space.threads)
        if (process->registry.has_changed && thread->is_resting && thread->thread.registers.known &&
            has_run(process, thread))
            bks_userspace_warn(&process->space,
                               "thread %" PRIu64 " ran on while the JIT changed, so its JIT frames "
                               "may be stale",
                               thread->thread.id);
}

void bks_process_forget_resting(bks_process *process) {
    BKS_FOR_EACH (bks_extent, stack, process->resting_stacks)
        free(stack->data);
    bks_writer_deinit(&process->resting_stacks);
}
