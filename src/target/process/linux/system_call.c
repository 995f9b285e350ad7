/* Threads that our stop finds inside a system call. */
#include <errno.h>
#include <stdlib.h>
#include <sys/ptrace.h>

#include "arch/cpu.h"
#include "target/process/linux/process.h"

/* Words of x86-64's user_regs_struct, and its system calls. */
enum { WORD_R10 = 7, WORD_RAX = 10, WORD_RDX = 12, WORD_ORIG_RAX = 15 };
enum {
    CALL_SEMOP = 65,
    CALL_SIGTIMEDWAIT = 128,
    CALL_SEMTIMEDOP = 220,
    CALL_EPOLL_WAIT = 232,
    CALL_EPOLL_PWAIT = 281,
    CALL_EPOLL_PWAIT2 = 441
};
enum { RESTART_UNLESS_HANDLED = 514 }; /* the kernel's ERESTARTNOHAND */

static bool waits_forever(const uint64_t *words) {
    switch (words[WORD_ORIG_RAX]) {
    case CALL_SEMOP:
        return true;
    case CALL_SIGTIMEDWAIT:
        return !words[WORD_RDX];
    case CALL_SEMTIMEDOP:
    case CALL_EPOLL_PWAIT2:
        return !words[WORD_R10];
    case CALL_EPOLL_WAIT:
    case CALL_EPOLL_PWAIT:
        return (int32_t)words[WORD_R10] < 0;
    default:
        return false;
    }
}

/* These calls fail with EINTR after any stop (see signal(7)). A wait with a timeout is left to do
 * so: it would start its time afresh, and under sampling never end. AArch64 has decided against a
 * restart, and lost the first argument, before the thread stops. */
void bks_restart_wait(bks_arch arch, pid_t id, const uint64_t *register_set) {
    if (arch == BKS_ARCH_X86_64 && register_set[WORD_RAX] == (uint64_t)-EINTR &&
        waits_forever(register_set))
        (void)ptrace(PTRACE_POKEUSER, id, bks_pointer(WORD_RAX * sizeof(uint64_t)),
                     bks_pointer((uint64_t)-RESTART_UNLESS_HANDLED));
}

static void set_register(bks_thread *thread, unsigned number, uint64_t value) {
    thread->registers.value[number] = value;
    thread->registers.known |= BKS_BIT(number);
}

/* The file holds "running", "-1 SP PC", or "CALL ARGUMENT x 6 SP PC". The arguments count because
 * vfork() keeps its return address in one. */
bool bks_read_sleeping_registers(const bks_process *process, bks_thread *thread) {
    enum { ARGUMENTS = 6, WITHOUT_CALL = 3, WITH_CALL = WITHOUT_CALL + ARGUMENTS };
    static const uint8_t x86_arguments[ARGUMENTS] = {BKS_X86_RDI, BKS_X86_RSI, BKS_X86_RDX,
                                                     BKS_X86_R10, BKS_X86_R8,  BKS_X86_R9};
    bks_writer text = {0};
    uint64_t words[WITH_CALL];
    unsigned count = 0;
    if (!bks_proc_read(process, &text, "task/%" PRIu64 "/syscall", thread->id)) {
        char *end;
        for (const char *at = (const char *)text.data; count < WITH_CALL; at = end, count++) {
            words[count] = strtoull(at, &end, 0);
            if (end == at)
                break;
        }
    }
    bks_writer_deinit(&text);
    if (count != WITH_CALL && count != WITHOUT_CALL)
        return false;
    const bks_cpu *cpu = bks_cpu_for(process->space.arch, false);
    set_register(thread, cpu->sp, words[count - 2]);
    set_register(thread, cpu->pc, words[count - 1]);
    for (unsigned i = 0; count == WITH_CALL && i < ARGUMENTS; i++)
        set_register(thread, cpu->arch == BKS_ARCH_X86_64 ? x86_arguments[i] : i, words[1 + i]);
    return true;
}
