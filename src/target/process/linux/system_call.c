/* Threads that our stop finds inside a system call. */
#include <stdlib.h>
#include <sys/ptrace.h>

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

/* The file holds "running", "-1 SP PC", or "CALL ARGUMENT x 6 SP PC". The arguments count because
 * vfork() keeps its return address in one. */
bool bks_read_sleeping_registers(const bks_process *process, bks_thread *thread) {
    enum { WITHOUT_CALL = 3, WITH_CALL = WITHOUT_CALL + BKS_CALL_ARGUMENTS };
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
    for (unsigned i = 0; count == WITH_CALL && i < BKS_CALL_ARGUMENTS; i++)
        set_register(thread, cpu->thread->call_arguments[i], words[1 + i]);
    return true;
}
