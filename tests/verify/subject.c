/* Code in many shapes for the oracle to step through. The argument chooses one. */
#include <alloca.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define SEPARATE __attribute__((noinline))

static volatile long sink;

SEPARATE static void use(volatile char *bytes) { sink += bytes[0]++; }

SEPARATE static long with_alloca(size_t size) {
    char *bytes = memset(alloca(size), 1, size);
    use(bytes);
    return bytes[1];
}

/* Both at once make gcc describe the frame with DWARF expressions. */
SEPARATE static long realigned(size_t size, long a, long b, long c, long d, long e, long pushed) {
    _Alignas(128) char aligned[128] = {0};
    use(memset(alloca(size), 1, size));
    use(aligned);
    return a + b + c + d + e + pushed + aligned[0];
}

/* With less to align, gcc leaves those expressions in force after the registers are popped. */
SEPARATE static long slightly_realigned(size_t size, long a, long b, long c, long d, long e,
                                        long pushed) {
    _Alignas(32) char aligned[32] = {0};
    use(memset(alloca(size), 1, size));
    use(aligned);
    return a + b + c + d + e + pushed + aligned[0];
}

/* Its early exits become DW_CFA_remember_state and _restore_state. */
SEPARATE static long many_exits(long n) {
    if (n < 2)
        return n;
    long a = sink;
    long b = many_exits(n - 1);
    if (b % 3 == 0)
        return with_alloca((size_t)b + 16);
    return a + b + many_exits(n - 2);
}

static int compare(const void *a, const void *b) {
    return (int)(*(const long *)a - *(const long *)b + many_exits(2) * 0);
}

static void frames(void) {
    long values[] = {5, 3, 8, 1};
    qsort(values, 4, sizeof *values, compare);
    sink = many_exits(sink % 2 + 6) +
           realigned((size_t)sink % 16 + 16, sink, sink, sink, sink, sink, sink);
    sink = slightly_realigned((size_t)sink % 16 + 16, sink, sink, sink, sink, sink, sink);
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time); /* the vDSO */
}

static volatile sig_atomic_t handled;

static void on_signal(int number) {
    sink = many_exits(3);
    if (number == SIGUSR1)
        (void)raise(SIGUSR2);
    handled++;
}

static void signals(void) {
    static char alternate[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
    (void)raise(SIGUSR1);
    for (int round = 0; round < 5; round++) { /* these land anywhere in our own code */
        int before = handled;
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 3000}, NULL);
        while (handled == before)
            sink = many_exits(4) & 1;
    }
}

static sigjmp_buf landing;

SEPARATE static void dive(int depth) {
    if (depth)
        dive(depth - 1);
    else if (sink >= 0)
        siglongjmp(landing, 1);
    sink = depth;
}

static void dive_from_handler(int number) { dive(number % 3); }

static void jumps(void) {
    sink = 0;
    if (!sigsetjmp(landing, 1))
        dive(4);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = dive_from_handler}, NULL);
    if (!sigsetjmp(landing, 1))
        (void)raise(SIGUSR1);
    frames();
}

static ucontext_t home, fiber;

static void run_fiber(void) {
    for (int i = 0; i < 3; i++) {
        sink = many_exits(3);
        swapcontext(&fiber, &home);
    }
}

static void fibers(void) {
    static char stack[1 << 16];
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    fiber.uc_link = &home;
    makecontext(&fiber, run_fiber, 0);
    for (int i = 0; i < 4; i++)
        swapcontext(&home, &fiber);
}

static void *run_thread(void *argument) {
    for (int i = 0; i < 5; i++) {
        sink = many_exits(4);
        usleep(100);
    }
    return argument;
}

static void threads(void) {
    pthread_t ids[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&ids[i], NULL, run_thread, NULL);
    for (int i = 0; i < 4; i++)
        pthread_join(ids[i], NULL);
}

static void children(void) {
    pid_t child = fork();
    if (!child)
        _exit(many_exits(1) == 1 ? 7 : 0);
    int status = 0;
    waitpid(child, &status, 0);
    if (WEXITSTATUS(status) != 7 || WEXITSTATUS(system("exit 5")) != 5)
        abort();
}

static long counter;
static int lock;

/* On AArch64 these can be exclusive sequences, whose store fails if a step comes between. */
static void *contend(void *argument) {
    for (int i = 0; i < 10; i++) {
        __atomic_fetch_add(&counter, 1, __ATOMIC_SEQ_CST);
        int expected = -1;
        if (__atomic_compare_exchange_n(&lock, &expected, 0, 0, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
            abort();
        for (long seen = 0; !__atomic_compare_exchange_n(&counter, &seen, seen + 1, 1,
                                                         __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);)
            sink = many_exits(1);
    }
    return argument;
}

static void atomics(void) {
    pthread_t other;
    pthread_create(&other, NULL, contend, NULL);
    contend(NULL);
    pthread_join(other, NULL);
    if (counter != 40)
        abort();
}

/* It takes hours if it is single-stepped. */
static void library_work(void) {
    enum { SIZE = 1 << 24 };
    char *text = memset(calloc(SIZE, 1), 'a', SIZE - 1);
    for (int i = 0; i < 20; i++)
        sink += (long)strspn(text + i, "abc");
    free(text);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } shapes[] = {{"frames", frames},   {"signals", signals},          {"jumps", jumps},
                  {"fibers", fibers},   {"threads", threads},          {"children", children},
                  {"atomics", atomics}, {"library_work", library_work}};
    for (int i = 1; i < argc; i++)
        for (size_t s = 0; s < sizeof shapes / sizeof *shapes; s++)
            if (!strcmp(argv[i], shapes[s].name))
                shapes[s].run();
    puts("finished");
    return 0;
}
