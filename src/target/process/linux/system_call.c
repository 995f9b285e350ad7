/* Threads that our stop finds inside a system call. */
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "arch/cpu.h"
#include "target/process/linux/process.h"

enum { RESTART_UNLESS_HANDLED = 514 }; /* the kernel's ERESTARTNOHAND */

/* These calls fail with EINTR after any stop (see signal(7)). A wait with a timeout is left to do
 * so: it would start its time afresh, and under sampling never end. */
void bks_restart_wait(bks_arch arch, pid_t id, const uint64_t *register_set) {
    const bks_thread_layout *layout = bks_cpu_for(arch, false)->thread;
    int word = layout->interrupted_wait ? layout->interrupted_wait(register_set) : -1;
    if (word >= 0)
        (void)ptrace(PTRACE_POKEUSER, id, bks_pointer((unsigned)word * sizeof(uint64_t)),
                     bks_pointer((uint64_t)-RESTART_UNLESS_HANDLED));
}

static void set_register(bks_thread *thread, unsigned number, uint64_t value) {
    thread->registers.value[number] = value;
    thread->registers.known |= BKS_BIT(number);
}

/* The file holds "running", "-1 SP PC", or "CALL ARGUMENT x 6 SP PC". */
bool bks_read_sleep(const bks_process *process, uint64_t id, bks_sleep *sleep) {
    enum { WITHOUT_CALL = 3, WITH_CALL = WITHOUT_CALL + BKS_CALL_ARGUMENTS };
    bks_writer text = {0};
    uint64_t words[WITH_CALL];
    unsigned count = 0;
    if (!bks_proc_read(process, &text, "task/%" PRIu64 "/syscall", id)) {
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
    *sleep = (bks_sleep){.call = (int64_t)words[0], .sp = words[count - 2], .pc = words[count - 1]};
    if (count == WITH_CALL)
        memcpy(sleep->arguments, words + 1, sizeof sleep->arguments);
    return true;
}

/* The arguments count because vfork() keeps its return address in one. */
void bks_take_sleep(bks_arch arch, const bks_sleep *sleep, bks_thread *thread) {
    const bks_cpu *cpu = bks_cpu_for(arch, false);
    set_register(thread, cpu->sp, sleep->sp);
    set_register(thread, cpu->pc, sleep->pc);
    for (unsigned i = 0; sleep->call >= 0 && i < BKS_CALL_ARGUMENTS; i++)
        set_register(thread, cpu->thread->call_arguments[i], sleep->arguments[i]);
}

bool bks_read_sleeping_registers(const bks_process *process, bks_thread *thread) {
    bks_sleep sleep;
    if (!bks_read_sleep(process, thread->id, &sleep))
        return false;
    bks_take_sleep(process->space.arch, &sleep, thread);
    return true;
}

/* A socket may have a timeout, and a terminal a timer or half of what it waits for. */
static bool is_pipe_or_event(const bks_process *process, uint64_t id, uint64_t descriptor) {
    char name[64];
    struct stat about;
    (void)snprintf(name, sizeof name, "task/%" PRIu64 "/fd/%d", id, (int)descriptor);
    return fstatat(process->folder, name, &about, 0) == 0 &&
           (S_ISFIFO(about.st_mode) || !(about.st_mode & S_IFMT));
}

bool bks_is_transfer(const bks_sleep *sleep) {
    switch (sleep->call) {
    case SYS_write:
    case SYS_writev:
    case SYS_pwritev2:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendmmsg:
    case SYS_sendfile:
    case SYS_splice:
    case SYS_vmsplice:
        return true;
    case SYS_recvfrom:
        return sleep->arguments[3] & MSG_WAITALL;
    case SYS_recvmsg:
        return sleep->arguments[2] & MSG_WAITALL;
    default:
        return false;
    }
}

bool bks_stop_may_disturb(const bks_process *process, uint64_t id, const bks_sleep *sleep) {
    switch (sleep->call) {
    case -1:
    case SYS_futex:
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_restart_syscall:
    case SYS_ppoll:
    case SYS_pselect6:
    case SYS_rt_sigsuspend:
    case SYS_wait4:
    case SYS_waitid:
    case SYS_flock:
    case SYS_clone: /* also a thread that has yet to run, which shows its parent's call */
#ifdef SYS_clone3
    case SYS_clone3:
#endif
#ifdef SYS_pause /* newer CPUs have none of these */
    case SYS_fork:
    case SYS_vfork:
    case SYS_pause:
    case SYS_poll:
    case SYS_select:
#endif
        return false;
    case SYS_read:
    case SYS_readv:
        return !is_pipe_or_event(process, id, sleep->arguments[0]);
    default:
        return sleep->sp != 0; /* io_uring's workers have no user mode */
    }
}
