/* The first walk of a process, in a handler on a small stack, with no descriptors and no
 * process_vm_readv(). Prints how much stack the walks took. */
#include <backstair/backtrace.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../support/seccomp.h"

enum { CAPACITY = 32, CLASSIC_SIGSTKSZ = 8192, PAGE = 4096, PAINT = 0xa5 };

static void *frames[2][CAPACITY], *expected[3];
static int counts[2];
static bks_stop stops[2];
static char *handler_sp;

static void on_signal(int number, siginfo_t *info, void *context) {
    (void)number, (void)info;
    handler_sp = __builtin_frame_address(0);
    counts[0] = bks_backtrace_from(NULL, frames[0], CAPACITY, &stops[0]);
    counts[1] = bks_backtrace_from(context, frames[1], CAPACITY, &stops[1]);
}

/* musl's own code has no tables, so the signal must interrupt ours. */
__attribute__((noinline)) static void descend(int depth) {
    expected[depth] = __builtin_return_address(0);
    if (depth)
        descend(depth - 1);
    else
        __asm__ volatile("int3");
    __asm__ volatile("");
}

static bool has_callers(int walk) {
    for (int i = 0; i + 3 <= counts[walk]; i++)
        if (!memcmp((void *)&frames[walk][i], (void *)expected, sizeof expected))
            return true;
    return false;
}

int main(int argc, char **argv) {
    char *stack = mmap(NULL, PAGE + CLASSIC_SIGSTKSZ, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(stack, PAGE, PROT_NONE);
    stack = memset(stack + PAGE, PAINT, CLASSIC_SIGSTKSZ);
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = CLASSIC_SIGSTKSZ}, NULL);
    sigaction(SIGTRAP,
              &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK},
              NULL);
    for (int file = 3; file < 64; file++)
        close(file);
    if (argc > 1 && !strcmp(argv[1], "seccomp") && !deny(SYS_process_vm_readv, EPERM))
        return 2;
    descend(2);

    while (*stack == (char)PAINT)
        stack++;
    printf("stack %td callers %d %d stops %s %s next_descriptor %d\n", handler_sp - stack,
           has_callers(0), has_callers(1), bks_stop_name(stops[0]), bks_stop_name(stops[1]),
           dup(0));
    return 0;
}
