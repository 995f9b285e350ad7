/* Chooses between perf events and snapshots, and says when either ends. */
#include <errno.h>
#include <unistd.h>

#include "host.h"
#include "profile/linux/endings.h"
#include "profile/linux/live.h"
#include "profile/linux/proc.h"
#include "profile/linux/program.h"
#include "profile/snapshots.h"

typedef struct session {
    tally *t;
    const host_request *request;
    program started;
    uint32_t pid;
    uint64_t deadline;
} session;

static bool is_gone(uint64_t pid) { return !proc_has_thread_in((uint32_t)pid, PROC_LIVING); }

static bool goes_on(session *s) {
    if (host_was_interrupted() || proc_now() >= s->deadline)
        return false;
    return s->request->program ? !program_has_ended(&s->started) : !is_gone(s->pid);
}

static bool start(session *s) {
    uint64_t milliseconds = s->request->milliseconds;
    endings_catch(true);
    s->deadline = milliseconds == UINT64_MAX ? UINT64_MAX : proc_now() + milliseconds * 1000000;
    if (!s->request->program && milliseconds == UINT64_MAX && host_is_terminal(stderr))
        (void)fprintf(stderr, "backstair: sampling until the process ends, or Ctrl-C\n");
    return !s->request->program || program_release(&s->started);
}

static void end(session *s) {
    if (s->request->program)
        program_finish(&s->started, host_was_interrupted());
}

static int sample_by_events(session *s) {
    bool has_started = start(s);
    while (has_started && goes_on(s))
        live_advance(s->deadline);
    live_stop();
    if (has_started)
        end(s);
    live_finish();
    return has_started ? EXIT_DONE : EXIT_BAD_INPUT;
}

static long paranoia(void) {
    char text[16] = "";
    FILE *file = host_open("/proc/sys/kernel/perf_event_paranoid", "r");
    if (file && !fgets(text, sizeof text, file))
        *text = 0;
    if (file)
        (void)fclose(file);
    return strtol(text, NULL, 10);
}

static void explain_denial(int cause, char *why, size_t size) {
    enum { MOST_PARANOIA = 2, SECCOMP_FILTERS = 2 };
    bool is_denied = cause == EACCES || cause == EPERM;
    long level = paranoia();
    if (cause == ENOBUFS)
        (void)snprintf(why, size, "kernel.perf_event_mlock_kb and ulimit -l leave no room");
    else if (cause == EMFILE)
        (void)snprintf(why, size, "ulimit -n is too low for so many threads and CPUs");
    else if (cause == EACCES && level > MOST_PARANOIA)
        (void)snprintf(why, size, "kernel.perf_event_paranoid is %ld; set it to 2 or less", level);
    else if ((is_denied || cause == ENOSYS) &&
             proc_status_number((uint32_t)getpid(), "Seccomp:") == SECCOMP_FILTERS)
        (void)snprintf(why, size,
                       "a seccomp filter, such as a container's, may forbid perf_event_open "
                       "(kernel.perf_event_paranoid is %ld)",
                       level);
    else if (cause == ENOSYS)
        (void)snprintf(why, size, "this kernel was built without CONFIG_PERF_EVENTS");
    else if (is_denied)
        (void)snprintf(why, size,
                       "kernel.perf_event_paranoid is %ld, so the process is another user's or a "
                       "security module objects",
                       level);
    else
        (void)snprintf(why, size, "%s", strerror(cause));
}

/* A process is not stopped while none of its threads runs, but for a first try that shows whether
 * it can be. Returns the first one's failure. */
static bks_status snapshot_family(session *s, snapshots *taken, bks_error *error) {
    enum { MOST_PROCESSES = 4096 };
    bks_writer family = {0};
    bks_status status = BKS_OK;
    *(uint32_t *)cli_append(&family, sizeof s->pid) = s->pid;
    for (size_t i = 0; i < bks_min(BKS_ITEM_COUNT(family, uint32_t), MOST_PROCESSES); i++) {
        uint32_t pid = BKS_ITEMS(family, uint32_t)[i];
        if (pid == (uint32_t)getpid())
            continue;
        bool is_first = !i && !taken->symbolizer;
        if (!is_first)
            proc_list_children(pid, &family);
        if (!proc_has_thread_in(pid, s->t->has_waits || is_first ? PROC_LIVING : "R"))
            continue;
        bks_error other;
        bks_status result = snapshots_take(taken, pid, i ? &other : error);
        s->t->lost += result != BKS_OK && !is_gone(pid);
        status = i ? status : result;
    }
    snapshots_prune(taken, is_gone);
    bks_writer_deinit(&family);
    return status;
}

static int sample_by_snapshots(session *s, int cause) {
    char why[256];
    snapshots taken = {.t = s->t,
                       .rate = s->request->rate ? s->request->rate : HOST_SNAPSHOT_RATE,
                       .cpu_time = proc_cpu_time};
    explain_denial(cause, why, sizeof why);
    cli_warn("perf events are denied: %s; taking snapshots instead, each of which briefly stops "
             "the process",
             why);
    if (!start(s))
        return EXIT_BAD_INPUT;
    bks_error error;
    int status = EXIT_DONE;
    for (; status == EXIT_DONE && goes_on(s); snapshots_wait(&taken))
        if (snapshot_family(s, &taken, &error) != BKS_OK && !taken.symbolizer && !is_gone(s->pid) &&
            error.status != BKS_ERROR_NOT_FOUND)
            status = cli_fail("%s", error.message);
    snapshots_deinit(&taken);
    end(s);
    return status;
}

int host_sample(tally *t, const host_request *request) {
    session s = {.t = t, .request = request};
    if (request->program && !program_prepare(&s.started, request->program, request->keeps_stdout))
        return EXIT_BAD_INPUT;
    /* A thread's ID stands for its process. */
    s.pid = request->program ? s.started.pid : proc_status_number((uint32_t)request->pid, "Tgid:");
    int cause = s.pid && !is_gone(s.pid) ? live_begin(t, request, s.pid) : ESRCH;
    if (cause == ESRCH)
        return cli_fail("no such process: %" PRIu64, request->program ? s.pid : request->pid);
    return cause ? sample_by_snapshots(&s, cause) : sample_by_events(&s);
}
