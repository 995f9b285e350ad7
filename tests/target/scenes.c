/* A program to inspect: `scenes NAME [ARGUMENT]` puts itself in the named situation. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <time.h>
#include <ucontext.h>

#include "park.h"

enum { STACK_SIZE = 128 << 10 };

typedef void (*action)(void);
static char **arguments;

static FRAME void inner(action next) {
    ENTER();
    next();
    STAY();
}

static FRAME void outer(action next) {
    ENTER();
    inner(next);
    STAY();
}

static void *thread_main(void *next) {
    outer((action)next);
    return NULL;
}

static void start(action next) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    while (pthread_create(&thread, &attributes, thread_main, (void *)next) != 0)
        sched_yield();
}

/* Leaves none of the frames that were here, and says so. */
static FRAME void scribble(void) {
    char bytes[STACK_SIZE / 4];
    memset(bytes, 0x55, sizeof bytes);
    __asm__ volatile("" : : "r"(bytes) : "memory");
    threads_to_come = 1;
    shadow_depth = 0;
    park();
    STAY();
}

static void plain(void) { outer(park); }

static void threads(void) {
    threads_to_come = 3;
    start(park);
    start(park);
    outer(park);
}

static void leader_exits(void) {
    start(park);
    pthread_exit(NULL);
}

static void on_signal(int number) {
    (void)number;
    park();
    STAY();
}

static void handle_on(void *stack, int number) {
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = STACK_SIZE / 8}, NULL);
    sigaction(number, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
}

static FRAME void interrupt(void) {
    ENTER();
    raise(SIGUSR1);
    STAY();
}

static void alternate_stack(void) {
    static char stack[STACK_SIZE / 8];
    handle_on(stack, SIGUSR1);
    outer(interrupt);
}

static void alternate_stack_within(void) {
    char stack[STACK_SIZE / 8];
    handle_on(stack, SIGUSR1);
    outer(interrupt);
    STAY();
}

static volatile int endless = 1;

static FRAME void recurse(void) {
    volatile char padding[200];
    padding[0] = 0;
    if (endless)
        recurse();
    padding[1] = padding[0];
}

static FRAME void overflow_here(void) {
    static char stack[STACK_SIZE / 8];
    ENTER();
    if (arguments[2])
        handle_on(stack, SIGSEGV);
    else
        announce();
    recurse();
    STAY();
}

static void overflow(void) {
    start(overflow_here);
    pause();
}

/* backtrace() would itself crash on the wild PC. */
static void on_fault(int number) {
    (void)number;
    backtrace_limit = 1;
    park();
    STAY();
}

static FRAME void call_badly(void) {
    static char data[64] = {1};
    const char *kind = arguments[2];
    static volatile action wild;
    wild = !strcmp(kind, "null")   ? NULL
           : !strcmp(kind, "data") ? (action)(void *)data
           : !strcmp(kind, "heap") ? (action)calloc(1, 64)
                                   : (action)0xdead0000;
    ENTER();
    if (arguments[3])
        sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault}, NULL);
    else
        announce();
    wild(); /* NOLINT(clang-analyzer-core.CallAndMessage): the crash is the point */
    STAY();
}

static void bad_call(void) { outer(call_badly); }

#ifdef __GLIBC__
static void fiber(void) {
    static ucontext_t home, away;
    getcontext(&away);
    away.uc_stack = (stack_t){.ss_sp = malloc(STACK_SIZE / 2), .ss_size = STACK_SIZE / 2};
    away.uc_link = &home;
    makecontext(&away, plain, 0);
    swapcontext(&home, &away);
    memset(away.uc_stack.ss_sp, 0x55, STACK_SIZE / 2);
}
#endif

static void pass_baton(void) { start(pass_baton); }

static void relay(void) {
    start(pass_baton);
    outer(park);
}

/* The parent of a vfork() waits uninterruptibly. This child ends when the test's pipe closes. */
static FRAME void wait_for_child(void) {
    ENTER();
    announce();
    /* NOLINTNEXTLINE(*.insecureAPI.vfork,bugprone-unsafe-functions): the wait is the point */
    if (vfork() == 0) {
        char byte;
        arrive(); /* NOLINT(clang-analyzer-unix.Vfork): it makes only a raw system call */
        system_call(SYS_read, STDIN_FILENO, &byte, 1);
        _exit(0);
    }
    system_call(SYS_write, STDOUT_FILENO, "released\n", 9);
}

static void stuck(void) {
    start(wait_for_child);
    while (endless)
        pause();
}

static volatile sig_atomic_t delivered;

static void count_signal(int number) {
    (void)number;
    delivered++;
}

static void raise_forever(void) {
    for (sig_atomic_t sent = 1; endless; sent++) {
        raise(SIGUSR1);
        if (delivered != sent)
            _exit(3);
    }
}

static void signals(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR2);
    sigprocmask(SIG_BLOCK, &set, NULL);
    kill(getpid(), SIGUSR2);
    signal(SIGUSR1, count_signal);
    start(raise_forever);
    outer(park);
    for (sig_atomic_t before = delivered; delivered - before < 2;)
        sched_yield();
    sigpending(&set);
    _exit(sigismember(&set, SIGUSR2) ? 0 : 4);
}

static void poll_once(void) {
    struct epoll_event event = {.events = EPOLLIN};
    int poller = epoll_create1(0);
    epoll_ctl(poller, EPOLL_CTL_ADD, STDIN_FILENO, &event);
    arrive();
    _exit(epoll_wait(poller, &event, 1, -1) == 1 ? 0 : errno);
}

static void replace_self(void) {
    execl("/proc/self/exe", arguments[0], "execs", "again", (char *)NULL);
}

static void idle(void) { pause(); }

static void execs(void) {
    if (!arguments[2])
        arrive();
    for (int i = 0; i < 8; i++)
        start(idle);
    start(replace_self);
    pause();
}

static void library(void) {
    void (*through)(action) = (void (*)(action))dlsym(dlopen(arguments[2], RTLD_NOW), "through");
    /* The same file as data is no second module. */
    int file = open(arguments[2], O_RDONLY);
    if (file < 0)
        abort();
    (void)!mmap(NULL, (size_t)lseek(file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file, 0);
    through(plain);
    STAY();
}

static void late_library(void) {
    park();
    threads_to_come = 1;
    library();
}

static FRAME void read_clock(void) {
    struct timespec now;
    ENTER();
    announce();
    arrive();
    while (endless)
        clock_gettime(CLOCK_MONOTONIC, &now);
}

static void in_vdso(void) { outer(read_clock); }

static FRAME void wait_in_library(void) {
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    ENTER();
    announce();
    pthread_mutex_lock(&mutex);
    arrive();
    while (endless)
        pthread_cond_wait(&never, &mutex);
}

static FRAME void sleep_in_library(void) {
    volatile char *block = __builtin_alloca((size_t)endless * 100);
    ENTER();
    announce();
    arrive();
    while (endless)
        *block = (char)sleep(1000);
}

static void blocked(void) {
    threads_to_come = 2;
    start(wait_in_library);
    outer(sleep_in_library);
}

static void traced(void) {
    ptrace(PTRACE_TRACEME, 0, NULL, NULL);
    plain();
}

static void undumpable(void) {
    prctl(PR_SET_DUMPABLE, 0);
    plain();
}

#define SCENE(name) {#name, name}

int main(int count, char **words) {
    static const struct {
        const char *name;
        action run;
    } scenes[] = {
#ifdef __GLIBC__
        SCENE(fiber),
#endif
        SCENE(plain),      SCENE(threads),  SCENE(leader_exits), SCENE(alternate_stack),
        SCENE(overflow),   SCENE(bad_call), SCENE(relay),        SCENE(alternate_stack_within),
        SCENE(stuck),      SCENE(signals),  SCENE(poll_once),    SCENE(execs),
        SCENE(library),    SCENE(in_vdso),  SCENE(late_library), SCENE(traced),
        SCENE(undumpable), SCENE(blocked)};
    arguments = words;
    allow_tracing();
    for (size_t i = 0; count > 1 && i < sizeof scenes / sizeof *scenes; i++) {
        if (!strcmp(words[1], scenes[i].name)) {
            scenes[i].run();
            scribble();
            return 0;
        }
    }
    return 2;
}
