/* A thread's stack with no guard page, a fiber's stack just below it, and a signal stack below
 * that. The handler walks from a context on the fiber's stack, before and after that is unmapped.
 */
#include <backstair/backtrace.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "os/self.h"

enum { PART = 1 << 20, CAPACITY = 8 };

static char *fiber_stack;
static uint64_t on_own_stack, own_top, fiber_top;
static bks_stop stop;

static void walk_fiber(int number) {
    uint64_t sp = (uintptr_t)fiber_stack + PART - 64;
    ucontext_t context = {0};
    void *frames[CAPACITY];
    (void)number;
    *(uint64_t *)bks_os_context_slot(&context, BKS_HOST_CPU.pc) = (uintptr_t)walk_fiber;
    *(uint64_t *)bks_os_context_slot(&context, BKS_HOST_CPU.sp) = sp;
    (void)bks_backtrace_from(&context, frames, CAPACITY, &stop);
    own_top = bks_os_stack_top(on_own_stack);
    fiber_top = bks_os_stack_top(sp);
}

static void *run_thread(void *signal_stack) {
    stack_t before;
    on_own_stack = bks_os_stack_pointer() - PART / 4;
    bool is_done = !sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = PART}, &before) &&
                   !raise(SIGUSR1) && !munmap(fiber_stack, PART) && !raise(SIGUSR1) &&
                   !sigaltstack(&before, NULL);
    if (is_done)
        printf("own %d below %d %s\n", own_top != 0, fiber_top != 0, bks_stop_name(stop));
    return NULL;
}

int main(void) {
    /* These put the thread's descriptor at various places in a page, and across two. */
    static const size_t sizes[] = {PART, PART - 1000, PART - 3000};
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = walk_fiber, .sa_flags = SA_ONSTACK}, NULL);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        char *low =
            mmap(NULL, 3 * PART, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        fiber_stack = low + PART;
        pthread_attr_t attributes;
        pthread_t thread;
        if (pthread_attr_init(&attributes) ||
            pthread_attr_setstack(&attributes, fiber_stack + PART, sizes[i]) ||
            pthread_create(&thread, &attributes, run_thread, low) || pthread_join(thread, NULL) ||
            pthread_attr_destroy(&attributes))
            return 2;
    }
    return 0;
}
