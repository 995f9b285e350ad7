/* Stops the threads of a process, but for those of unstopped.c, from a thread of ours that then
 * exits.
 *
 * That exit is what resumes the process. Unlike PTRACE_DETACH it also releases a thread that never
 * stopped, and it is the very path that runs if we are killed. We never wait() for a stop either:
 * that takes over a signal that was about to be delivered, and our death would then lose it. */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "arch/cpu.h"
#include "base/atomic.h"
#include "target/process/linux/process.h"
#include "target/userspace/registers.h"

/* In microseconds. A thread that sleeps on may do so for ever; one that can run needs only a CPU.
 */
enum { SLEEPER_PATIENCE = 20000, RUNNER_PATIENCE = 2000000, LONGEST_PAUSE = 1000 };
enum { WATCH_INTERVAL = 50000, MAX_ROUNDS = 1000 };

typedef struct tracer {
    bks_process *process;
    bks_stopped_work work;
    bks_error *error;
    bks_status status;
    pid_t own_id;
    uint64_t is_seizing; /* atomic */
    bks_map seen;
    bks_writer fresh;     /* pid_t: the threads that this round has found */
    size_t unseized_dead; /* a first thread that has exited still counts as a thread */
    uint64_t interrupted_at, last_progress;
} tracer;

static uint64_t microseconds(clockid_t clock) {
    struct timespec now;
    (void)clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static struct timespec to_timespec(uint64_t time) {
    return (struct timespec){(time_t)(time / 1000000), (long)(time % 1000000 * 1000)};
}

static void pause_for(uint64_t time) {
    struct timespec length = to_timespec(time);
    (void)nanosleep(&length, NULL);
}

static const char *state_name(char state) {
    static const char letters[] = "RSDTt";
    static const char *const names[] = {"running", "sleeping", "uninterruptible", "stopped",
                                        "traced"};
    const char *found = memchr(letters, state, sizeof letters - 1);
    return found ? names[found - letters] : NULL;
}

static size_t thread_count(const tracer *t) {
    return BKS_ITEM_COUNT(t->process->space.threads, bks_user_thread);
}

static bks_user_thread *thread_at(const tracer *t, size_t index) {
    return &BKS_ITEMS(t->process->space.threads, bks_user_thread)[index];
}

static bks_status find_fresh_threads(tracer *t) {
    t->fresh.size = 0;
    int number = bks_proc_list_threads(t->process, &t->fresh);
    if (number)
        return bks_process_explain(t->process, t->process->id, number, t->error);
    pid_t *ids = BKS_ITEMS(t->fresh, pid_t);
    size_t kept = 0;
    for (size_t i = 0; i < BKS_ITEM_COUNT(t->fresh, pid_t); i++) {
        if (bks_map_get(&t->seen, (uint64_t)ids[i]))
            continue;
        if (!bks_map_put(&t->seen, (uint64_t)ids[i], t))
            return bks_fail_no_memory(t->error);
        ids[kept++] = ids[i];
    }
    t->fresh.size = kept * sizeof *ids;
    return BKS_OK;
}

static bks_status describe_fresh_threads(tracer *t) {
    for (size_t i = 0; i < BKS_ITEM_COUNT(t->fresh, pid_t); i++) {
        pid_t id = BKS_ITEMS(t->fresh, pid_t)[i];
        bks_user_thread *thread = bks_write_zeros(&t->process->space.threads, sizeof *thread);
        if (!thread)
            return bks_fail_no_memory(t->error);
        thread->thread.id = (uint64_t)id;
        errno = 0;
        char state = bks_proc_thread_state(t->process, id, thread->name);
        if (state == '?' && errno)
            bks_userspace_warn(&t->process->space, "some threads' names and states are unknown: %s",
                               strerror(errno));
        thread->thread.state = state_name(state);
    }
    return BKS_OK;
}

/* Reading one takes time, in which another may have blocked. */
static bks_status read_blocked_threads(tracer *t, size_t first) {
    bool has_read_any = true;
    for (int pass = 0; pass < 2 && has_read_any; pass++) {
        has_read_any = false;
        for (size_t i = first; i < thread_count(t); i++) {
            bks_user_thread *thread = thread_at(t, i);
            const char *state = thread->thread.state;
            bool may_notice = state == state_name('S') || state == state_name('R') ||
                              (state == state_name('D') &&
                               bks_map_get(&t->process->transferring, thread->thread.id));
            if (thread->is_unstopped || !may_notice)
                continue;
            if (bks_process_read_unstopped(t->process, thread) != BKS_OK)
                return bks_fail_no_memory(t->error);
            has_read_any |= thread->is_unstopped;
        }
    }
    return BKS_OK;
}

/* Seizing does not stop a thread. Those that have gone are dropped. */
static bks_status seize(tracer *t, size_t first) {
    size_t kept = first;
    for (size_t i = first; i < thread_count(t); i++) {
        pid_t id = (pid_t)thread_at(t, i)->thread.id;
        int number =
            thread_at(t, i)->is_unstopped || ptrace(PTRACE_SEIZE, id, NULL, NULL) == 0 ? 0 : errno;
        if (!number)
            *thread_at(t, kept++) = *thread_at(t, i);
        else if (!bks_state_is_dead(bks_proc_thread_state(t->process, id, NULL)))
            return bks_process_explain(t->process, id, number, t->error);
        else if (id == t->process->id)
            t->unseized_dead++;
    }
    t->process->space.threads.size = kept * sizeof(bks_user_thread);
    return BKS_OK;
}

/* The size that was read, or 0 if the thread is not stopped. */
static size_t get_set(pid_t id, unsigned type, void *words, size_t size) {
    struct iovec place = {words, size};
    return ptrace(PTRACE_GETREGSET, id, bks_pointer(type), &place) == 0 ? place.iov_len : 0;
}

static bks_status take_registers(tracer *t, bks_user_thread *thread) {
    bks_process *process = t->process;
    bks_arch arch = process->space.arch;
    pid_t id = (pid_t)thread->thread.id;
    uint64_t words[BKS_REGISTER_SET_WORDS];
    size_t size = get_set(id, BKS_NT_PRSTATUS, words, sizeof words);
    if (!size)
        return BKS_ERROR_UNAVAILABLE;
    if (!bks_take_register_set(arch, (bks_span){(const uint8_t *)words, size}, thread))
        return bks_fail(t->error, BKS_ERROR_UNSUPPORTED,
                        "process %d is a 32-bit program, and those are not supported", process->id);
    bks_restart_wait(arch, id, words);
    /* io_uring's workers never run in user mode. */
    if (!thread->thread.registers.value[bks_cpu_for(arch, false)->sp])
        thread->thread.registers.known = 0;
    const bks_thread_layout *layout = bks_cpu_for(arch, false)->thread;
    if (layout->thread_pointer_note)
        (void)get_set(id, layout->thread_pointer_note, &thread->thread_pointer,
                      sizeof thread->thread_pointer);
    uint64_t masks[2]; /* for data and for code */
    if (layout->signature_mask_note && !process->pointer_auth_mask &&
        get_set(id, layout->signature_mask_note, masks, sizeof masks))
        process->pointer_auth_mask = masks[1];
    t->last_progress = 0;
    return BKS_OK;
}

/* With our interrupt pending the thread cannot return to user mode, so its stack holds still. */
static bool give_up(tracer *t, bks_thread *thread, char state) {
    uint64_t now = microseconds(CLOCK_MONOTONIC);
    if (!t->last_progress)
        t->last_progress = now;
    if (state != 'R' && state != 't' && now - t->interrupted_at > SLEEPER_PATIENCE &&
        bks_read_sleeping_registers(t->process, thread)) {
        thread->state = state_name(state);
        bks_userspace_warn(&t->process->space,
                           "thread %" PRIu64 " is in an uninterruptible wait, so only some of its "
                           "registers are known",
                           thread->id);
        return true;
    }
    if (now - t->last_progress <= RUNNER_PATIENCE)
        return false;
    bks_userspace_warn(&t->process->space, "thread %" PRIu64 " did not stop within %d seconds",
                       thread->id, RUNNER_PATIENCE / 1000000);
    return true;
}

/* Clears the ID of a thread that has exited. */
static bks_status await_stop(tracer *t, bks_user_thread *thread) {
    for (uint64_t pause = 1;; pause = bks_min(2 * pause, LONGEST_PAUSE)) {
        bks_status status = take_registers(t, thread);
        if (status != BKS_ERROR_UNAVAILABLE)
            return status;
        pid_t id = (pid_t)thread->thread.id;
        char state = bks_proc_thread_state(t->process, id, NULL);
        /* After an execve() the first thread's ID may be that of a thread that we do not trace. */
        if (bks_state_is_dead(state) || ptrace(PTRACE_INTERRUPT, id, NULL, NULL) != 0)
            thread->thread.id = 0;
        if (!thread->thread.id || give_up(t, &thread->thread, state))
            return BKS_OK;
        if (state != 't')
            pause_for(pause);
    }
}

static bks_status stop_fresh_threads(tracer *t) {
    size_t first = thread_count(t);
    BKS_TRY(describe_fresh_threads(t));
    if (!first)
        bks_process_find_transfers(t->process);
    BKS_TRY(read_blocked_threads(t, first));
    t->process->waits_left = 0; /* from here on they would lengthen the stop */
    bks_atomic_store(&t->is_seizing, 1);
    BKS_TRY(seize(t, first));
    bks_atomic_store(&t->is_seizing, 0);
    for (size_t i = first; i < thread_count(t); i++)
        if (!thread_at(t, i)->is_unstopped)
            (void)ptrace(PTRACE_INTERRUPT, (pid_t)thread_at(t, i)->thread.id, NULL, NULL);
    t->interrupted_at = microseconds(CLOCK_MONOTONIC);
    for (size_t i = first; i < thread_count(t); i++)
        if (!thread_at(t, i)->is_unstopped)
            BKS_TRY(await_stop(t, thread_at(t, i)));
    return BKS_OK;
}

/* A thread that exits while we trace it stays a zombie, and is counted, until we let go. So when
 * the counts agree, no thread is left that could start another. */
static bks_status stop_all(tracer *t) {
    for (size_t round = 0; round < MAX_ROUNDS; round++) {
        BKS_TRY(find_fresh_threads(t));
        BKS_TRY(stop_fresh_threads(t));
        if (bks_proc_count_threads(t->process) <= thread_count(t) + t->unseized_dead)
            return BKS_OK;
        if (!t->fresh.size)
            (void)sched_yield();
    }
    bks_userspace_warn(&t->process->space, "threads keep starting, and some may be missing");
    return BKS_OK;
}

static bks_status drop_exited_threads(tracer *t) {
    size_t kept = 0;
    for (size_t i = 0; i < thread_count(t); i++)
        if (thread_at(t, i)->thread.id && kept++ != i)
            *thread_at(t, kept - 1) = *thread_at(t, i);
    t->process->space.threads.size = kept * sizeof(bks_user_thread);
    if (!kept)
        return bks_process_explain(t->process, t->process->id, ESRCH, t->error);
    /* One that is stopped cannot exit meanwhile. */
    size_t reader = 0;
    while (reader + 1 < kept && thread_at(t, reader)->is_unstopped)
        reader++;
    t->process->reader = (pid_t)thread_at(t, reader)->thread.id;
    return BKS_OK;
}

static bks_status trace(tracer *t) {
    BKS_TRY(stop_all(t));
    BKS_TRY(drop_exited_threads(t));
    t->process->is_stopped = true;
    return t->work(t->process, t->error);
}

static void *run(void *context) {
    tracer *t = context;
    t->own_id = (pid_t)syscall(SYS_gettid);
    t->status = trace(t);
    return NULL;
}

/* execve() holds a lock that PTRACE_SEIZE needs while it waits for the other threads to be reaped,
 * and those that we have seized are ours to reap. */
static void reap_zombies(const bks_process *process) {
    bks_writer ids = {0};
    (void)bks_proc_list_threads(process, &ids);
    for (size_t i = 0; i < BKS_ITEM_COUNT(ids, pid_t); i++) {
        pid_t id = BKS_ITEMS(ids, pid_t)[i];
        siginfo_t info;
        if (id != process->id && bks_proc_thread_state(process, id, NULL) == 'Z')
            (void)waitid(P_PID, (id_t)id, &info, WEXITED | WNOHANG | __WALL);
    }
    bks_writer_deinit(&ids);
}

static void join(tracer *t, pthread_t thread) {
    for (;;) {
        struct timespec limit = to_timespec(microseconds(CLOCK_REALTIME) + WATCH_INTERVAL);
        if (pthread_timedjoin_np(thread, NULL, &limit) != ETIMEDOUT)
            break;
        if (bks_atomic_load(&t->is_seizing))
            reap_zombies(t->process);
    }
    /* The kernel wakes us a little before the thread lets go of the process. */
    for (size_t i = 0; i < MAX_ROUNDS && syscall(SYS_tgkill, getpid(), t->own_id, 0) == 0; i++)
        pause_for(bks_min(1 + i * i, LONGEST_PAUSE));
}

bks_status bks_process_stop_for(bks_process *process, bks_stopped_work work, bks_error *error) {
    tracer t = {.process = process, .work = work, .error = error};
    process->space.threads.size = 0;
    process->space.threads.failed = false;
    /* A handler, a cancellation or Ctrl-Z would keep the process stopped. */
    sigset_t all;
    sigset_t before;
    int cancel_state;
    (void)sigfillset(&all);
    (void)pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    (void)pthread_sigmask(SIG_BLOCK, &all, &before);
    pthread_t thread;
    int number = pthread_create(&thread, NULL, run, &t);
    if (!number)
        join(&t, thread);
    process->is_stopped = false;
    bks_map_deinit(&t.seen, NULL);
    bks_writer_deinit(&t.fresh);
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    (void)pthread_setcancelstate(cancel_state, NULL);
    return number ? bks_fail_errno(error, number, "cannot start a thread") : t.status;
}
