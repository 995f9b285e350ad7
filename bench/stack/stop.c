/* How long a snapshot keeps a process stopped, against the least that any tracer must do.
 *
 *   bench_stop PID ROUNDS    prints the best and the median microseconds of the floor, then ours
 *
 * Both are timed from their first PTRACE_INTERRUPT. The floor ends with its last PTRACE_DETACH, and
 * ours when bks_target_open_process() returns, which is after the process has resumed. */
#include <backstair/open.h>
#include <elf.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MAX_THREADS = 4096, MAX_ROUNDS = 256 };

static double first_interrupt;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

static void require(bool condition, const char *what) {
    if (!condition) {
        perror(what);
        exit(1);
    }
}

long __real_ptrace(int request, ...);

long __wrap_ptrace(int request, ...) {
    va_list arguments;
    va_start(arguments, request);
    pid_t id = va_arg(arguments, pid_t);
    void *address = va_arg(arguments, void *);
    void *data = va_arg(arguments, void *);
    va_end(arguments);
    if (request == PTRACE_INTERRUPT && first_interrupt == 0)
        first_interrupt = now();
    return __real_ptrace(request, id, address, data);
}

typedef struct plan {
    pid_t ids[MAX_THREADS];
    struct iovec ours[MAX_THREADS], theirs[MAX_THREADS];
    size_t count;
} plan;

/* The floor is told the threads and the used part of each stack, in lines of "ID LOW HIGH" on
 * our input, and its buffers are touched beforehand. */
static void read_plan(plan *p) {
    char line[128];
    while (p->count < MAX_THREADS && fgets(line, sizeof line, stdin)) {
        char *rest;
        size_t i = p->count++;
        p->ids[i] = (pid_t)strtol(line, &rest, 10);
        uintptr_t low = strtoull(rest, &rest, 16);
        size_t size = strtoull(rest, NULL, 16) - low;
        p->theirs[i] = (struct iovec){(void *)low, size};
        p->ours[i] = (struct iovec){malloc(size), size};
        require(p->ours[i].iov_base, "malloc");
        memset(p->ours[i].iov_base, 1, size);
    }
}

static double time_floor(pid_t pid, const plan *p) {
    first_interrupt = 0;
    for (size_t i = 0; i < p->count; i++)
        require(ptrace(PTRACE_SEIZE, p->ids[i], NULL, NULL) == 0, "seize");
    for (size_t i = 0; i < p->count; i++)
        ptrace(PTRACE_INTERRUPT, p->ids[i], NULL, NULL);
    for (size_t i = 0; i < p->count; i++) {
        struct user_regs_struct registers;
        struct iovec place = {&registers, sizeof registers};
        require(waitpid(p->ids[i], NULL, __WALL) > 0, "waitpid");
        require(ptrace(PTRACE_GETREGSET, p->ids[i], (void *)NT_PRSTATUS, &place) == 0, "registers");
    }
    for (size_t i = 0; i < p->count; i += IOV_MAX) {
        size_t batch = p->count - i < IOV_MAX ? p->count - i : IOV_MAX;
        require(process_vm_readv(pid, p->ours + i, batch, p->theirs + i, batch, 0) > 0, "read");
    }
    for (size_t i = 0; i < p->count; i++)
        ptrace(PTRACE_DETACH, p->ids[i], NULL, NULL);
    return now() - first_interrupt;
}

static double time_ours(pid_t pid) {
    bks_target *target;
    bks_error error;
    bks_open_options options = {.size = sizeof options, .flags = BKS_OPEN_STACKS_ONLY};
    first_interrupt = 0;
    require(bks_target_open_process((uint64_t)pid, &options, &target, &error) == BKS_OK,
            error.message);
    double time = now() - first_interrupt;
    bks_target_destroy(target);
    return time;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int count, char **arguments) {
    static plan p;
    static double times[2][MAX_ROUNDS];
    size_t rounds = count == 3 ? strtoul(arguments[2], NULL, 10) : 0;
    if (rounds == 0 || rounds > MAX_ROUNDS)
        return fputs("usage: bench_stop PID ROUNDS <STACKS\n", stderr), 2;
    pid_t pid = (pid_t)strtol(arguments[1], NULL, 10);
    read_plan(&p);
    if (p.count == 0)
        return fputs("bench_stop: the input lists no stacks\n", stderr), 2;
    for (size_t round = 0; round < 2 * rounds; round++) {
        usleep(50 * (unsigned)p.count); /* for the threads to go back to sleep */
        times[round % 2][round / 2] = round % 2 ? time_ours(pid) : time_floor(pid, &p);
    }
    for (size_t i = 0; i < 2; i++) {
        qsort(times[i], rounds, sizeof(double), by_value);
        printf("%.0f %.0f\n", times[i][0], times[i][rounds / 2]);
    }
    return 0;
}
