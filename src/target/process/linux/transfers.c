/* A long write to a reader that keeps up blocks and wakes many times, and /proc shows nothing of it
 * while it is awake. A stop would end it all the same. So a thread that was last seen in such a
 * transfer gets a moment to block again. */
#include <stdlib.h>
#include <unistd.h>

#include "target/process/linux/process.h"

/* For running threads to block. One that uses the CPU for longer is computing. */
enum { WAITS_IN_SNAPSHOT = 400, WAIT_MICROSECONDS = 50, LONGEST_RUN_NANOSECONDS = 1000000 };

uint64_t bks_count_sleeps(const bks_process *process, uint64_t id) {
    bks_writer status = {0};
    (void)bks_proc_read(process, &status, "task/%" PRIu64 "/status", id);
    long count = bks_proc_field(&status, "\nvoluntary_ctxt_switches:");
    bks_writer_deinit(&status);
    return (uint64_t)count;
}

/* In nanoseconds, or 0 if it is not known. */
static uint64_t time_on_cpu(const bks_process *process, uint64_t id) {
    bks_writer text = {0};
    bool is_known = !bks_proc_read(process, &text, "task/%" PRIu64 "/schedstat", id);
    uint64_t time = is_known ? strtoull((const char *)text.data, NULL, 0) : 0;
    bks_writer_deinit(&text);
    return time;
}

static void note_transfer(bks_process *process, uint64_t id, bool is_transferring) {
    if (is_transferring)
        (void)bks_map_put(&process->transferring, id, process);
    else
        (void)bks_map_remove(&process->transferring, id);
}

/* Returns false if the running thread does not block soon. */
static bool await_sleep(bks_process *process, uint64_t id, bks_sleep *sleep) {
    uint64_t began = 0;
    uint64_t sleeps = UINT64_MAX;
    for (bool is_first = true; process->waits_left; is_first = false) {
        uint64_t count = bks_count_sleeps(process, id);
        uint64_t time = time_on_cpu(process, id);
        if (is_first || count != sleeps) {
            began = time;
            sleeps = count;
        } else if (time - began > LONGEST_RUN_NANOSECONDS) {
            note_transfer(process, id, false);
            break;
        }
        process->waits_left--;
        (void)usleep(WAIT_MICROSECONDS);
        if (bks_read_sleep(process, id, sleep))
            return true;
    }
    return false;
}

bool bks_find_sleep(bks_process *process, uint64_t id, bks_sleep *sleep) {
    if (!bks_read_sleep(process, id, sleep) &&
        !(bks_map_get(&process->transferring, id) && await_sleep(process, id, sleep)))
        return false;
    note_transfer(process, id, bks_is_transfer(sleep));
    return true;
}

/* Later snapshots go by what the earlier ones saw, unless no risk may be taken. */
void bks_process_find_transfers(bks_process *process) {
    enum { PAUSE_MICROSECONDS = 2000 };
    bool has_met_other_wait = false;
    process->waits_left =
        process->has_had_snapshot && process->may_disturb ? 0 : WAITS_IN_SNAPSHOT / 4;
    BKS_FOR_EACH (bks_user_thread, thread, process->space.threads) {
        const char *state = thread->thread.state;
        bks_sleep sleep;
        if (!process->waits_left || !state || strcmp(state, "running") != 0 ||
            !await_sleep(process, thread->thread.id, &sleep))
            continue;
        note_transfer(process, thread->thread.id, bks_is_transfer(&sleep));
        has_met_other_wait |= !bks_is_transfer(&sleep);
    }
    /* Or a busy event loop would always be shown waiting. */
    if (has_met_other_wait)
        (void)usleep(PAUSE_MICROSECONDS);
    process->has_had_snapshot = true;
    process->waits_left = WAITS_IN_SNAPSHOT;
}
