/* The kernel answers EPERM for half a dozen reasons, and each has its own remedy. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "target/process/linux/process.h"

enum { SYS_PTRACE_CAPABILITY = 19 };

static bool may_trace_anything(const bks_process *process) {
    static const char label[] = "\nCapEff:";
    bks_writer status = {0};
    const char *found = bks_proc_read(process, &status, "/proc/thread-self/status")
                            ? NULL
                            : strstr((const char *)status.data, label);
    bool result = found && strtoull(found + strlen(label), NULL, 16) >> SYS_PTRACE_CAPABILITY & 1;
    bks_writer_deinit(&status);
    return result;
}

static long yama_scope(const bks_process *process) {
    bks_writer text = {0};
    (void)bks_proc_read(process, &text, "/proc/sys/kernel/yama/ptrace_scope");
    long scope = bks_proc_field(&text, "");
    bks_writer_deinit(&text);
    return scope;
}

static const char *remedy(const bks_process *process, long owner) {
    bool is_privileged = may_trace_anything(process);
    long scope = yama_scope(process);
    struct stat memory;
    if (scope >= 3)
        return "kernel.yama.ptrace_scope is 3, which forbids ptrace until the next boot; read a "
               "core instead";
    if (!is_privileged && owner != (long)getuid())
        return "it belongs to another user; run as that user, or as root with CAP_SYS_PTRACE";
    /* The kernel hands the files of such a process to root. */
    if (!is_privileged && fstatat(process->folder, "mem", &memory, 0) == 0 &&
        (long)memory.st_uid != owner)
        return "it is not dumpable (setuid, file capabilities or PR_SET_DUMPABLE); run as root "
               "with CAP_SYS_PTRACE";
    if (!is_privileged && scope > 0)
        return "kernel.yama.ptrace_scope restricts ptrace; run as root, or run `sysctl "
               "kernel.yama.ptrace_scope=0`";
    if (!is_privileged)
        return "this needs CAP_SYS_PTRACE; run as root, or start the container with "
               "--cap-add=SYS_PTRACE";
    return "a seccomp filter, security module or user namespace forbids ptrace; allow it there, or "
           "run outside the sandbox";
}

static bks_status explain_denial(const bks_process *process, const bks_writer *status,
                                 bks_error *error) {
    long tracer = bks_proc_field(status, "\nTracerPid:");
    if (tracer > 0)
        return bks_fail(error, BKS_ERROR_PERMISSION,
                        "cannot trace process %d: it is already traced by %ld; detach that "
                        "debugger or tracer first",
                        process->id, tracer);
    return bks_fail(error, BKS_ERROR_PERMISSION, "permission to ptrace process %d was denied: %s",
                    process->id, remedy(process, bks_proc_field(status, "\nUid:")));
}

static bks_status explain_absence(const bks_process *process, const bks_writer *status,
                                  bks_error *error) {
    if (bks_proc_field(status, "\nKthread:") == 1)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "process %d is a kernel thread; read /proc/%d/stack instead", process->id,
                        process->id);
    return bks_fail(error, BKS_ERROR_NOT_FOUND, "process %d has exited%s", process->id,
                    status->size ? ", and is a zombie until its parent waits for it" : "");
}

bks_status bks_process_explain(const bks_process *process, pid_t thread, int number,
                               bks_error *error) {
    bool is_denial = number == EPERM || number == EACCES;
    if (!is_denial && number != ESRCH && number != ENOENT)
        return bks_fail_errno(error, number, "cannot inspect process %d", process->id);
    bks_writer status = {0};
    (void)bks_proc_read(process, &status, "task/%d/status", thread);
    bks_status result = is_denial ? explain_denial(process, &status, error)
                                  : explain_absence(process, &status, error);
    bks_writer_deinit(&status);
    if (error)
        error->os_error = number;
    return result;
}
