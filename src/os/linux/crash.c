#include "os/crash.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "os/cancel.h"
#include "os/unload.h"

enum {
    SPARE_STACK_SIZE = 512 * 1024, /* a demangler keeps its whole tree on the stack */
    GUARD_SIZE = 64 * 1024,
    TURN_WAIT_MS = 10,
    TURN_WAITS = 1000,
    READER_WAIT_MS = 5000,
    LAST_SIGNAL = 64
};

static const struct {
    int number;
    bool is_fault; /* the instruction runs again, and raises it again, when the handler returns */
    const char *name;
} fatal[] = {{SIGSEGV, true, "SIGSEGV"}, {SIGBUS, true, "SIGBUS"},    {SIGILL, true, "SIGILL"},
             {SIGFPE, true, "SIGFPE"},   {SIGABRT, false, "SIGABRT"}, {SIGTRAP, false, "SIGTRAP"},
             {SIGSYS, false, "SIGSYS"}};

static struct sigaction earlier[BKS_COUNT(fatal)];
static void (*reporter)(const bks_os_crash *crash);
static atomic_flag reporting = ATOMIC_FLAG_INIT;

/* An event loop makes its standard streams non-blocking. A reader that has let one wait run out is
 * not waited for again until it takes something. */
static atomic_bool is_reader_stuck;

static bool wait_for_room(int descriptor) {
    struct pollfd output = {.fd = descriptor, .events = POLLOUT};
    if (!is_reader_stuck && poll(&output, 1, READER_WAIT_MS) == 0)
        is_reader_stuck = true;
    return !is_reader_stuck;
}

void bks_os_write_fully(void *handle, int descriptor, const char *bytes, size_t size) {
    (void)handle;
    while (size) {
        ssize_t written = write(descriptor, bytes, size);
        if (written < 0 && (errno == EINTR || (errno == EAGAIN && wait_for_room(descriptor))))
            continue;
        if (written <= 0)
            return;
        is_reader_stuck = false;
        bytes += written;
        size -= (size_t)written;
    }
}

/* A reader that has gone, or a log at its size limit, must not change the cause of death. */
static void drop_signals_of_writing(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGPIPE);
    sigaddset(&set, SIGXFSZ);
    sigtimedwait(&set, NULL, &(struct timespec){0});
}

/* A signal that came during the report would be taken first, and its handler may jump or exit. The
 * kernel's mask is shorter than a sigset_t, so sigfillset() would write past it. */
static void block_others_on_return(ucontext_t *context, int number) {
    for (int other = 1; other <= LAST_SIGNAL; other++)
        if (other != number)
            sigaddset(&context->uc_sigmask, other);
}

static void handle(int number, siginfo_t *info, void *context) {
    int saved_errno = errno;
    int cancel_state = bks_os_hold_cancel();
    size_t i = 0;
    while (i + 1 < BKS_COUNT(fatal) && fatal[i].number != number)
        i++;
    bool is_fault = fatal[i].is_fault && info->si_code > 0;
    long thread = syscall(SYS_gettid);
    /* The wait is bounded, since the other reporter may be stuck on a full pipe. */
    for (int waits = 0; atomic_flag_test_and_set(&reporting) && waits < TURN_WAITS; waits++)
        poll(NULL, 0, TURN_WAIT_MS);
    reporter(&(bks_os_crash){fatal[i].name, (uint32_t)number, (uint64_t)thread,
                             is_fault && info->si_code != SI_KERNEL, bks_address(info->si_addr),
                             context});
    drop_signals_of_writing();
    sigaction(number, &earlier[i], NULL);
    /* The signal is blocked until the return, so its next taker sees the original context. */
    bool recurs = is_fault && !(number == SIGBUS && info->si_code == BUS_MCEERR_AO);
    if (!recurs && syscall(SYS_rt_tgsigqueueinfo, getpid(), thread, number, info) != 0)
        raise(number);
    atomic_flag_clear(&reporting);
    /* If the signal is about to kill, nothing must get there first. Only a fault kills init. */
    if (earlier[i].sa_handler == SIG_DFL && (recurs || getpid() != 1))
        block_others_on_return(context, number);
    else
        bks_os_allow_cancel(cancel_state);
    errno = saved_errno;
}

bks_status bks_os_catch_crashes(void (*report)(const bks_os_crash *crash), bks_error *error) {
    struct sigaction ours = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigfillset(&ours.sa_mask);
    /* Installing again could make us the earlier action of a handler that is our earlier action. */
    if (reporter)
        return BKS_OK;
    bks_os_stay_loaded();
    reporter = report;
    for (size_t i = 0; i < BKS_COUNT(fatal); i++) {
        if (sigaction(fatal[i].number, &ours, &earlier[i]) == 0)
            continue;
        bks_status status = bks_fail_errno(error, errno, "cannot catch %s", fatal[i].name);
        while (i--)
            sigaction(fatal[i].number, &earlier[i], NULL);
        reporter = NULL;
        return status;
    }
    return BKS_OK;
}

static pthread_key_t spare_key;
static int spare_key_error;

static void release_spare(void *memory) {
    stack_t now;
    if (sigaltstack(NULL, &now) == 0 && now.ss_sp == (char *)memory + GUARD_SIZE &&
        sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL) != 0)
        return;
    munmap(memory, GUARD_SIZE + SPARE_STACK_SIZE);
}

static void create_spare_key(void) {
    spare_key_error = pthread_key_create(&spare_key, release_spare);
}

/* Returns an errno value. */
static int adopt_spare(char *memory) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    stack_t spare = {.ss_sp = memory + GUARD_SIZE, .ss_size = SPARE_STACK_SIZE};
    pthread_once(&once, create_spare_key);
    if (spare_key_error)
        return spare_key_error;
    if (mprotect(memory, GUARD_SIZE, PROT_NONE) != 0 || sigaltstack(&spare, NULL) != 0)
        return errno;
    return pthread_setspecific(spare_key, memory);
}

bks_status bks_os_prepare_crash_stack(bks_error *error) {
    stack_t now;
    if (sigaltstack(NULL, &now) == 0 && !(now.ss_flags & SS_DISABLE))
        return BKS_OK;
    bks_os_stay_loaded();
    char *memory = mmap(NULL, GUARD_SIZE + SPARE_STACK_SIZE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    int failure = memory == MAP_FAILED ? errno : adopt_spare(memory);
    if (!failure)
        return BKS_OK;
    if (memory != MAP_FAILED)
        release_spare(memory);
    return bks_fail_errno(error, failure, "cannot set up a stack for the crash handler");
}
