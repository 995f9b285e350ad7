#include "tracee.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli.h"

enum {
    OPTIONS = PTRACE_O_EXITKILL | PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK |
              PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT
};

/* The child waits until the pipe closes, by when it is traced. */
static _Noreturn void become(char **arguments, const int gate[2]) {
    char byte;
    close(gate[1]);
    while (read(gate[0], &byte, 1) < 0 && errno == EINTR)
        ;
    execvp(arguments[0], arguments);
    _exit(cli_fail("cannot run %s: %s", arguments[0], strerror(errno)));
}

pid_t tracee_launch(char **arguments) {
    int gate[2];
    pid_t pid = pipe2(gate, O_CLOEXEC) == 0 ? fork() : -1;
    if (pid < 0) {
        cli_fail("cannot start a process: %s", strerror(errno));
        return -1;
    }
    if (!pid)
        become(arguments, gate);
    if (ptrace(PTRACE_SEIZE, pid, NULL, (void *)(uintptr_t)OPTIONS) != 0) {
        cli_fail("cannot trace %s: %s; a container needs CAP_SYS_PTRACE", arguments[0],
                 strerror(errno));
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
        pid = -1;
    }
    close(gate[0]);
    close(gate[1]);
    return pid;
}

bool tracee_transfer(pid_t thread, bool set, struct user_regs_struct *registers) {
    struct iovec buffer = {registers, sizeof *registers};
    return ptrace(set ? PTRACE_SETREGSET : PTRACE_GETREGSET, thread, (void *)NT_PRSTATUS,
                  &buffer) == 0;
}

bool tracee_registers(pid_t thread, bks_registers *registers) {
    struct user_regs_struct raw;
    if (!tracee_transfer(thread, false, &raw))
        return false;
    machine_convert(&raw, registers);
    return true;
}

size_t tracee_read(pid_t thread, uint64_t address, void *buffer, size_t size) {
    struct iovec local = {buffer, size};
    struct iovec remote = {(void *)(uintptr_t)address, size};
    ssize_t done = process_vm_readv(thread, &local, 1, &remote, 1, 0);
    return done > 0 ? (size_t)done : 0;
}

bool tracee_write(pid_t thread, uint64_t address, const void *buffer, size_t size) {
    struct iovec local = {(void *)buffer, size};
    struct iovec remote = {(void *)(uintptr_t)address, size};
    return process_vm_writev(thread, &local, 1, &remote, 1, 0) == (ssize_t)size;
}

FILE *tracee_open(pid_t thread, const char *name) {
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%d/%s", (int)thread, name);
    return fopen(path, "re");
}

bool tracee_handles(pid_t thread, int signal) {
    static const char label[] = "SigCgt:";
    FILE *status = tracee_open(thread, "status");
    if (!status)
        return false;
    uint64_t caught = 0;
    char line[256];
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, label, sizeof label - 1))
            caught = strtoull(line + sizeof label - 1, NULL, 16);
    (void)fclose(status);
    return (caught >> (signal - 1)) & 1;
}

/* A child begins with its parent's registers, which still hold the call that made it. */
bool tracee_shares_memory(pid_t child) {
    char line[256];
    FILE *call = tracee_open(child, "syscall");
    if (!call)
        return false;
    char *at = line;
    if (!fgets(line, sizeof line, call))
        line[0] = 0;
    (void)fclose(call);
    long number = strtol(at, &at, 10);
    uint64_t flags = strtoull(at, NULL, 16);
    if (number == SYS_clone3) /* they begin the struct that it is given */
        (void)tracee_read(child, flags, &flags, sizeof flags);
    return number == SYS_clone || number == SYS_clone3 ? flags & CLONE_VM : number == machine.vfork;
}
