#include "detour.h"

#include <signal.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "base/compiler.h"
#include "tracee.h"

#define SIGNAL_BIT(number) (UINT64_C(1) << ((number) - 1))

/* The kernel resets the handler of a fault that is blocked. */
#define FAULTS (SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGILL))

enum { SYSCALL_STOP = SIGTRAP | 0x80, LARGEST_VECTOR_SET = 1 << 15 };

typedef struct detour {
    pid_t thread;
    struct user_regs_struct before;
    uint64_t mask;
    uint64_t missed; /* signals that were sent meanwhile, and could not be held off */
} detour;

static bool begin(detour *self, pid_t thread) {
    *self = (detour){.thread = thread};
    return tracee_transfer(thread, false, &self->before) &&
           ptrace(PTRACE_GETSIGMASK, thread, (void *)sizeof self->mask, &self->mask) == 0;
}

static bool set(const detour *self, struct user_regs_struct *registers, uint64_t mask) {
    return tracee_transfer(self->thread, true, registers) &&
           ptrace(PTRACE_SETSIGMASK, self->thread, (void *)sizeof mask, &mask) == 0;
}

static bool finish(detour *self) {
    for (int number = 1; number <= 64; number++)
        if (self->missed & SIGNAL_BIT(number))
            kill(self->thread, number);
    return set(self, &self->before, self->mask);
}

static bool is_fault(pid_t thread, int signal) {
    siginfo_t info;
    return (FAULTS & SIGNAL_BIT(signal)) && ptrace(PTRACE_GETSIGINFO, thread, NULL, &info) == 0 &&
           info.si_code > 0;
}

/* Up to a system call's entry or exit, or else up to a fault. It leaves the thread's end to be
 * collected by the main loop. */
static bool run(detour *self, bool to_syscall) {
    pid_t thread = self->thread;
    for (;;) {
        siginfo_t info;
        int status;
        if (ptrace(to_syscall ? PTRACE_SYSCALL : PTRACE_CONT, thread, NULL, NULL) != 0 ||
            waitid(P_PID, (id_t)thread, &info, WEXITED | WSTOPPED | WNOWAIT | __WALL) != 0 ||
            info.si_code != CLD_TRAPPED || info.si_status >> 8 == PTRACE_EVENT_EXIT ||
            waitpid(thread, &status, __WALL) != thread)
            return false;
        int signal = WSTOPSIG(status);
        if (signal == SYSCALL_STOP || is_fault(thread, signal))
            return true;
        if (!(status >> 16))
            self->missed |= SIGNAL_BIT(signal);
    }
}

bool detour_syscall(pid_t thread, uint64_t pc, long number,
                    const uint64_t arguments[CALL_ARGUMENTS], uint64_t *result) {
    detour self;
    if (!pc || !begin(&self, thread))
        return false;
    struct user_regs_struct during = self.before;
    machine_prepare_syscall(&during, pc, number, arguments);
    bks_registers after;
    bool done = set(&self, &during, UINT64_MAX);
    for (int stops = 0; stops < 2; stops++) /* its entry and its exit */
        done = done && run(&self, true);
    if (!done || !tracee_registers(thread, &after))
        return false;
    if (result)
        *result = after.value[0];
    return finish(&self);
}

/* Returns the set that it filled `vectors` with, or 0. */
static int save_vectors(pid_t thread, struct iovec *vectors) {
    for (size_t i = 0; i < BKS_COUNT(machine.vector_sets); i++)
        if (ptrace(PTRACE_GETREGSET, thread, (void *)(intptr_t)machine.vector_sets[i], vectors) ==
            0)
            return machine.vector_sets[i];
    return 0;
}

detour_end detour_call(pid_t thread, uint64_t function, uint64_t top,
                       const uint64_t arguments[CALL_ARGUMENTS], uint64_t *result) {
    static _Alignas(64) uint8_t vector_bytes[LARGEST_VECTOR_SET];
    struct iovec vectors = {vector_bytes, sizeof vector_bytes};
    detour self;
    if (!begin(&self, thread) || (self.mask & SIGNAL_BIT(SIGPROF)))
        return DETOUR_NOT_TAKEN;
    /* The stack cannot be executed, so a return to it faults. */
    uint64_t sp = top - machine.call_push;
    uint64_t return_address = top - 16;
    int vector_set = save_vectors(thread, &vectors);
    struct user_regs_struct during = self.before;
    machine_prepare_call(&during, function, sp, return_address, arguments);
    bks_registers after;
    if (!vector_set || !tracee_write(thread, sp, &return_address, machine.call_push) ||
        !set(&self, &during, ~FAULTS) || !run(&self, false) || !tracee_registers(thread, &after) ||
        ptrace(PTRACE_SETREGSET, thread, (void *)(intptr_t)vector_set, &vectors) != 0 ||
        !finish(&self))
        return DETOUR_NOT_TAKEN;
    if (after.value[machine.pc] != return_address) {
        *result = after.value[machine.pc];
        return DETOUR_FAULTED;
    }
    *result = after.value[0];
    return DETOUR_RETURNED;
}
