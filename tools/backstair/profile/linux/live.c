#include "profile/linux/live.h"

#include <errno.h>
#include <sys/resource.h>
#include <time.h>

#include "os/linux/regular_file.h"
#include "profile/linux/events.h"
#include "profile/linux/proc.h"
#include "profile/machine.h"

enum { DEFAULT_RATE = 1000, MOST_QUEUED = 64 << 20 };

/* Between batches, in nanoseconds. JIT code that goes within that time loses its last samples. */
enum {
    USUAL_PAUSE = 10000000,
    SHORTEST_PAUSE = 2000000,
    LONGEST_PAUSE = 50000000,
    HURRY_FOR = 1000000000,
    PAUSE_TO_WORK = 24,
    CALM_PAUSE = 40000000,
    CALM_TO_PAUSE = 50
};

static struct {
    events source;
    queue waiting;
    machine m;
    bks_writer held; /* descriptors */
    uint64_t due, stopped;
    uint64_t glance_due, glance_gap; /* the first is UINT64_MAX while none is wanted */
    uint64_t trusted_from;           /* when the mappings were last listed */
    bool has_started_over;
    uint64_t dropped; /* samples, for that reason */
} live;

/* The kernel tells of an exec or an exit before the new memory, or a new owner of the pid, can be
 * of use to anyone. So what was opened is the right one unless the queue now says otherwise. */
static int open_memory(uint32_t pid, uint64_t time) {
    int memory = proc_open_memory(pid);
    if (memory < 0)
        return errno == EACCES || errno == EPERM ? MEMORY_DENIED : MEMORY_GONE;
    events_drain(&live.source, &live.waiting);
    BKS_FOR_EACH (queued, item, live.waiting.heap) {
        const event *e = item->copy;
        bool is_renewed = e->kind == EVENT_EXEC || (e->kind == EVENT_FORK && e->tid == pid);
        if (is_renewed && e->pid == pid && e->time >= time) {
            close(memory);
            return MEMORY_GONE;
        }
    }
    return memory;
}

static bool read_memory(int memory, uint64_t address, void *buffer, size_t size) {
    return address <= INT64_MAX && pread(memory, buffer, size, (off_t)address) == (ssize_t)size;
}

static void close_memory(int memory) { close(memory); }

static uint32_t inner_pid(uint32_t pid) {
    uint32_t inner = proc_status_number(pid, "NStgid:");
    return inner ? inner : pid;
}

static const char *hold_file(tally *t, const char *path) {
    enum { MOST_HELD = 4096, SIZE = sizeof "/proc/self/fd/2147483647" };
    struct stat about;
    int file =
        BKS_ITEM_COUNT(live.held, int) < MOST_HELD ? bks_open_regular(path, false, &about) : -1;
    if (file < 0)
        return NULL;
    if (!events_may_keep(file)) {
        close(file);
        return NULL;
    }
    *(int *)cli_append(&live.held, sizeof file) = file;
    char *alias = tally_take(t, SIZE);
    (void)snprintf(alias, SIZE, "/proc/self/fd/%d", file);
    return alias;
}

static bool has_inherited(uint32_t tid) {
    BKS_FOR_EACH (queued, item, live.waiting.heap)
        if (item->copy->kind == EVENT_FORK && item->copy->tid == tid)
            return true;
    return false;
}

/* A thread may be started meanwhile, by one that is not followed yet. */
static int follow_threads(uint32_t pid, uint64_t time) {
    enum { MOST_PASSES = 16 };
    bks_map seen = {0};
    bks_writer ids = {0};
    int cause = 0;
    bool has_new = true, has_any = false;
    for (int pass = 0; has_new && pass < MOST_PASSES; pass++) {
        has_new = false;
        ids.size = 0;
        proc_list_threads(pid, &ids);
        events_drain(&live.source, &live.waiting);
        events_make_room(&live.source, &live.waiting);
        BKS_FOR_EACH (uint32_t, tid, ids) {
            if (cause || bks_map_get(&seen, *tid) || (pass && has_inherited(*tid)))
                continue;
            tally_put(&seen, *tid, &live);
            has_new = true;
            int result = events_follow(&live.source, *tid);
            has_any |= !result;
            if (!result)
                proc_queue_thread(pid, *tid, time, &live.waiting);
            cause = result == ESRCH ? 0 : result;
        }
    }
    bks_writer_deinit(&ids);
    bks_map_deinit(&seen, NULL);
    return cause || has_any ? cause : ESRCH;
}

static void note_process(bks_map *pids, uint32_t pid) {
    if (pid)
        tally_put(pids, pid, &live);
}

/* Of every process that is known. Samples from before the lists may not agree with them. */
static void list_mappings(void) {
    bks_map pids = {0};
    live.trusted_from = proc_now();
    live.source.has_lost_news = false;
    events_drain(&live.source, &live.waiting);
    for (size_t i = 0; i < live.m.processes.capacity; i++)
        if (live.m.processes.entries[i].value)
            note_process(&pids, (uint32_t)live.m.processes.entries[i].key);
    BKS_FOR_EACH (queued, item, live.waiting.heap)
        note_process(&pids, item->copy->pid);
    for (size_t i = 0; i < pids.capacity; i++) {
        if (!pids.entries[i].value)
            continue;
        uint32_t pid = (uint32_t)pids.entries[i].key;
        queue_add(&live.waiting, &(event){.kind = EVENT_FORGET,
                                          .pid = pid,
                                          .time = live.trusted_from,
                                          .mapping.path = ""});
        proc_queue_mappings(pid, live.trusted_from, &live.waiting);
    }
    bks_map_deinit(&pids, NULL);
}

/* A child that came after its parent's events has them already, as have its own children. */
static int follow_running(tally *t, uint32_t first) {
    int cause = follow_threads(first, proc_now());
    if (cause)
        return cause;
    bks_writer family = {0};
    bks_map seen = {0};
    proc_list_children(first, &family);
    for (size_t i = 0; i < BKS_ITEM_COUNT(family, uint32_t); i++) {
        uint32_t pid = BKS_ITEMS(family, uint32_t)[i];
        events_drain(&live.source, &live.waiting);
        if (pid == (uint32_t)getpid() || bks_map_get(&seen, pid) || has_inherited(pid))
            continue;
        note_process(&seen, pid);
        cause = follow_threads(pid, proc_now());
        if (cause && cause != ESRCH)
            bks_warn(&t->warnings, "a child, process %" PRIu32 ", is left out: %s", pid,
                     strerror(cause));
        proc_list_children(pid, &family);
    }
    bks_map_deinit(&seen, NULL);
    bks_writer_deinit(&family);
    list_mappings();
    return 0;
}

/* Each thread needs a few descriptors for each CPU. */
static void allow_descriptors(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static void set_up_machine(tally *t) {
    static const live_calls calls = {proc_now, open_memory, read_memory, close_memory, inner_pid};
    machine *m = &live.m;
    struct timespec day;
    clock_gettime(CLOCK_REALTIME, &day);
    machine_init(m, t);
    m->arch = bks_target_arch(bks_target_self());
    m->live = &calls;
    live.glance_due = UINT64_MAX;
    m->last_unrest = proc_now();
    m->files.hold_file = hold_file;
    m->is_monotonic = m->has_our_vdso = m->kernel.is_ours = m->kernel.is_this_boot = true;
    m->period = t->has_waits ? live.source.period : 0;
    m->started = (uint64_t)day.tv_sec * 1000000000 + (uint64_t)day.tv_nsec;
}

int live_begin(tally *t, const host_request *request, uint32_t pid) {
    allow_descriptors();
    live.source = (events){.period = 1000000000 / (request->rate ? request->rate : DEFAULT_RATE),
                           .stack_size = request->stack_size,
                           .has_waits = t->has_waits,
                           .starts_at_exec = request->program != NULL};
    int cause = events_open(&live.source);
    if (!cause)
        cause = request->program ? events_follow(&live.source, pid) : follow_running(t, pid);
    if (cause) {
        events_close(&live.source);
        queue_deinit(&live.waiting);
        return cause;
    }
    set_up_machine(t);
    /* It stands for the fork, which came before the events. */
    if (request->program)
        machine_take(&live.m,
                     &(event){.kind = EVENT_FORK, .pid = pid, .tid = pid, .parent_pid = 1});
    if (!live.source.has_kernel)
        bks_warn(&t->warnings, "time in the kernel is not counted: that takes "
                               "kernel.perf_event_paranoid below 2, or CAP_PERFMON");
    return 0;
}

/* A mapping or an exec may have been missed, so no sample since the last batch can be trusted. */
static void start_over(void) {
    list_mappings();
    bks_warn(&live.m.t->warnings, "mappings changed faster than they could be read, and the "
                                  "samples of that time count as lost");
    live.has_started_over = true;
}

static void inspect_waiting_threads(void) {
    for (size_t i = 0; i < live.m.threads.capacity; i++) {
        thread *th = live.m.threads.entries[i].value;
        if (!th || !th->is_waiting || th->waits_at || th->was_inspected)
            continue;
        th->was_inspected = true;
        proc_queue_wait(th->pid, th->tid, live.source.stack_size, &live.waiting);
    }
}

/* What happened before the draining began is in some buffer by then, whichever CPU it was on. */
static void take_batch(uint64_t time) {
    events_drain(&live.source, &live.waiting);
    if (live.source.has_lost_news)
        start_over();
    live.m.batch++;
    for (event *e; (e = queue_take(&live.waiting, time)); free(e)) {
        bool is_doubtful = e->time < live.trusted_from || live.source.has_lost_news;
        if (is_doubtful && e->kind == EVENT_SAMPLE)
            live.dropped += live.has_started_over;
        else if (!is_doubtful || e->kind != EVENT_WAIT)
            machine_take(&live.m, e);
    }
    events_make_room(&live.source, &live.waiting);
}

static uint64_t cpu_time(void) {
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (uint64_t)used.tv_sec * 1000000000 + (uint64_t)used.tv_nsec;
}

/* Each batch starts with cold caches, so a longer pause is cheaper. It grows with the time in which
 * no process has begun and no JIT code has been in doubt, and so risks only a small part of that.
 * Waits that are read from /proc need the short one. */
static uint64_t pause_after(uint64_t now) {
    const machine *m = &live.m;
    if (m->last_change && m->last_change + HURRY_FOR > now)
        return SHORTEST_PAUSE;
    if (m->period)
        return USUAL_PAUSE;
    uint64_t calm = now - bks_min(now, bks_max(m->last_change, m->last_unrest));
    return bks_max(USUAL_PAUSE, bks_min(calm / CALM_TO_PAUSE, CALM_PAUSE));
}

/* Each gap is a fifth longer than the last. The glances then keep step with no pace at
 * which two pieces of code might take turns. */
static void glance_if_due(void) {
    enum { FIRST_GAP = 100000 };
    if (live.m.has_new_sighting)
        live.glance_gap = FIRST_GAP;
    else if (proc_now() < live.glance_due)
        return;
    live.m.has_new_sighting = false;
    live.glance_due = machine_glance(&live.m) ? proc_now() + live.glance_gap : UINT64_MAX;
    live.glance_gap += live.glance_gap / 5;
}

void live_advance(uint64_t deadline) {
    glance_if_due();
    uint64_t due = bks_min(live.due, deadline), now = proc_now();
    uint64_t waking = bks_min(due, live.glance_due);
    if (now < waking)
        events_wait(&live.source, waking - now);
    now = proc_now();
    if (now < due && live.waiting.bytes < MOST_QUEUED) {
        events_drain(&live.source, &live.waiting);
        events_make_room(&live.source, &live.waiting);
        return;
    }
    uint64_t before = cpu_time();
    take_batch(now);
    if (live.m.period)
        inspect_waiting_threads();
    /* Some JITs' lists must be read whole for each batch, however few its samples are. */
    uint64_t affordable = bks_min((cpu_time() - before) * PAUSE_TO_WORK, LONGEST_PAUSE);
    live.due = now + bks_max(affordable, pause_after(now));
}

/* A thread's first sample is due after a whole period, so one that is shorter has none. */
static void warn_of_short_threads(uint64_t cpu_time) {
    enum { FEWEST_MISSED = 50, LEAST_PERCENT = 10 };
    uint64_t due = cpu_time / live.source.period;
    uint64_t taken = live.source.samples + bks_max(live.m.lost_total, live.m.t->lost);
    uint64_t missed = bks_min(due - bks_min(due, taken), live.source.exits);
    if (missed >= FEWEST_MISSED && 100 * missed / due >= LEAST_PERCENT)
        bks_warn(&live.m.t->warnings,
                 "about %" PRIu64 "%% of the CPU time is in no sample, since threads ended before "
                 "theirs was due; a higher --rate finds more of it",
                 100 * missed / due);
}

void live_stop(void) {
    const events_totals totals = events_stop(&live.source);
    live.m.lost_total = totals.lost;
    live.stopped = proc_now();
    take_batch(live.stopped);
    warn_of_short_threads(totals.cpu_time);
    events_close(&live.source);
    queue_deinit(&live.waiting);
}

void live_finish(void) {
    machine_finish(&live.m, live.stopped);
    live.m.t->lost += live.dropped;
    BKS_FOR_EACH (int, file, live.held)
        close(*file);
    bks_writer_deinit(&live.held);
}
