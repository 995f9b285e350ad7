/* The writers' lock, and how it lives with fork().
 *
 * Writers wait while a fork is under way, so that the child gets whole structures. But a runtime's
 * own pthread_atfork() handler may run after ours and wait for a lock that such a writer holds.
 * Ours is registered when the library is loaded, which puts it last as a rule. Where it is not, a
 * writer that has waited too long goes ahead, and prepares for the fork anew afterwards. Meanwhile
 * it holds the lock on glibc's list of streams, which fork() takes once the handlers have run, so
 * that the fork cannot fall within its change. */
#include "os/lock.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "os/cancel.h"
#include "os/fork.h"
#include "os/linux/owned_lock.h"

enum { NANOSECONDS = 1000000000, PATIENCE = NANOSECONDS / 50, WAITS_IN_DOUBT = 50 };

__attribute__((weak, visibility("default"))) void lock_streams(void) __asm__("_IO_list_lock");
__attribute__((weak, visibility("default"))) void unlock_streams(void) __asm__("_IO_list_unlock");

static bks_owned_lock writers;
static atomic_bool is_changing;
static int holders_cancel_state;

static pthread_mutex_t forking = PTHREAD_MUTEX_INITIALIZER;
static uint64_t forker; /* the key of the thread that holds that, or 0 */
static pid_t forker_id;
static _Atomic(pid_t) forking_process;
static bool is_torn, holds_fork_back;

static _Atomic(void (*)(bks_fork_phase)) watcher;

uint64_t bks_os_thread_key(void) { return (uint64_t)(uintptr_t)pthread_self(); }

static void tell(bks_fork_phase phase) {
    void (*handler)(bks_fork_phase) = atomic_load(&watcher);
    if (handler)
        handler(phase);
}

/* True too if /proc does not tell. */
static bool is_asleep(pid_t thread) {
    char text[128];
    (void)snprintf(text, sizeof text, "/proc/self/task/%d/stat", thread);
    int file = open(text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return true;
    ssize_t size = read(file, text, sizeof text - 1);
    close(file);
    text[size < 0 ? 0 : size] = 0;
    const char *name_end = strrchr(text, ')');
    return !name_end || !strncmp(name_end, ") S", strlen(") S"));
}

static bool fork_ends_soon(void) {
    struct timespec limit;
    (void)clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec += (limit.tv_nsec + PATIENCE) / NANOSECONDS;
    limit.tv_nsec = (limit.tv_nsec + PATIENCE) % NANOSECONDS;
    return pthread_mutex_timedlock(&forking, &limit) == 0 && pthread_mutex_unlock(&forking) == 0;
}

static void wait_for_fork(void) {
    for (unsigned waits = 0; forker && forker != bks_os_thread_key();) {
        pid_t thread = forker_id;
        bks_owned_lock_release(&writers);
        bool is_stuck =
            !fork_ends_soon() && (lock_streams || (++waits > WAITS_IN_DOUBT && is_asleep(thread)));
        bks_owned_lock_take(&writers, bks_os_thread_key());
        if (is_stuck)
            return;
    }
}

static void lock(int cancel_state) {
    bks_owned_lock_take(&writers, bks_os_thread_key());
    wait_for_fork();
    holds_fork_back = lock_streams && forker && forker != bks_os_thread_key();
    if (holds_fork_back)
        lock_streams();
    atomic_store_explicit(&is_changing, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    holders_cancel_state = cancel_state;
    if (forker)
        tell(BKS_FORK_PARENT);
}

void bks_os_unlock_writers(void) {
    int cancel_state = holders_cancel_state;
    if (forker)
        tell(BKS_FORK_BEFORE);
    atomic_store_explicit(&is_changing, false, memory_order_release);
    if (holds_fork_back)
        unlock_streams();
    bks_owned_lock_release(&writers);
    bks_os_allow_cancel(cancel_state);
}

static void become_child(void) {
    is_torn |= atomic_load(&is_changing);
    bks_owned_lock_release(&writers);
    pthread_mutex_init(&forking, NULL);
    forker = 0;
    atomic_store(&forking_process, 0);
    lock(bks_os_hold_cancel());
    if (!is_torn)
        tell(BKS_FORK_CHILD);
    bks_os_unlock_writers();
}

void bks_os_lock_writers(void) {
    int cancel_state = bks_os_hold_cancel();
    pid_t parent = atomic_load_explicit(&forking_process, memory_order_relaxed);
    if (parent && parent != getpid()) /* another library's handler runs before ours */
        become_child();
    if (is_torn) {
        (void)fputs("backstair: this process was forked in the middle of a change to a JIT\n",
                    stderr);
        abort();
    }
    lock(cancel_state);
}

/* A signal handler may fork, as a crash reporter does, wherever its thread was. */
static bool has_interrupted_writer(void) {
    return bks_atomic_load(&writers.owner) == bks_os_thread_key();
}

static void before_fork(void) {
    if (has_interrupted_writer() || is_torn)
        return;
    pthread_mutex_lock(&forking);
    lock(bks_os_hold_cancel());
    forker = bks_os_thread_key();
    forker_id = (pid_t)syscall(SYS_gettid);
    atomic_store(&forking_process, getpid());
    bks_os_unlock_writers();
}

static void in_parent(void) {
    if (has_interrupted_writer() || is_torn)
        return;
    lock(bks_os_hold_cancel());
    forker = 0;
    atomic_store(&forking_process, 0);
    bks_os_unlock_writers();
    pthread_mutex_unlock(&forking);
}

static void in_child(void) {
    if (!has_interrupted_writer() && atomic_load(&forking_process))
        become_child();
}

static void install(void) { pthread_atfork(before_fork, in_parent, in_child); }

__attribute__((constructor(101))) static void install_once(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install);
}

void bks_os_watch_fork(void (*handler)(bks_fork_phase phase)) {
    install_once();
    atomic_store(&watcher, handler);
}
