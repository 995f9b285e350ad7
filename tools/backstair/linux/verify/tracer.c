/* While the scope is open every thread is single-stepped, and while it is closed all run freely.
 * System calls stop a thread either way, so that we see code being mapped. */
#include "tracer.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/map.h"
#include "cli.h"
#include "tracee.h"
#include "watch.h"

/* Closing and reopening costs about as much as this many steps. */
enum { LINGER_STEPS = 16 };

enum { SYSCALL_STOP = SIGTRAP | 0x80, RESTART_FIRST = 512 /* the kernel's ERESTARTSYS */ };

typedef struct thread {
    struct thread *next;
    pid_t id;
    watch watch;
    enum { UNBORN, STOPPED, RUNNING, STEPPING, IN_SYSCALL } state;
    bool is_child;   /* a process that shares the program's memory until its exec() */
    bool is_waiting; /* it faulted on the closed scope, and waits for it to open */
    bool enters_handler;
    bool is_fenced; /* it runs through an exclusive sequence, which counts as one step */
    enum { NOT_MAPPING, MAPPING_HELD, MAPPING } mapping; /* see admit_mapping() */
    unsigned steps_outside;
    uint64_t syscall, arguments[6];
} thread;

typedef struct tracer {
    pid_t pid;
    thread *threads;
    scope *scope;
    judge *judge;
    bks_map sequences; /* a set: the exclusive loads that have been stepped */
    bool started, failed, is_opening;
} tracer;

static thread *find_thread(tracer *self, pid_t id) {
    thread *t = self->threads;
    while (t && t->id != id)
        t = t->next;
    if (!t) {
        t = cli_resize(NULL, 1, sizeof *t);
        *t = (thread){.next = self->threads, .id = id, .state = UNBORN};
        self->threads = t;
    }
    return t;
}

static void drop_thread(tracer *self, thread *t) {
    thread **link = &self->threads;
    while (*link != t)
        link = &(*link)->next;
    *link = t->next;
    shadow_deinit(&t->watch.stack);
    free(t);
}

static void observe(tracer *self, thread *t, arrival how) {
    if (self->started)
        watch_observe(&t->watch, t->id, how, self->judge, self->scope);
    t->steps_outside = t->watch.in_scope ? 0 : t->steps_outside + 1;
}

/* The first pass through a sequence is stepped, so that each of its instructions is checked. Its
 * store then fails, as it may at any time, and the program tries again. */
static bool is_first_pass(tracer *self, uint64_t pc) {
    if (bks_map_get(&self->sequences, pc))
        return false;
    if (!bks_map_put(&self->sequences, pc, self))
        cli_allocated(NULL);
    return true;
}

static bool fence_in(tracer *self, const thread *t) {
    if (t->watch.next != INSTRUCTION_LOAD_EXCLUSIVE || is_first_pass(self, t->watch.pc))
        return false;
    fence_result result = machine.raise_fence(t->id, t->watch.pc);
    bks_registers registers;
    if (result == FENCE_IMPOSSIBLE && tracee_registers(t->id, &registers)) { /* or it was killed */
        cli_fail("cannot step through the atomic sequence at 0x%" PRIx64
                 ": this machine has too few hardware breakpoints; narrow the check with --only",
                 t->watch.pc);
        self->failed = true;
    }
    return result == FENCE_RAISED;
}

static void resume(tracer *self, thread *t, int signal) {
    t->enters_handler = signal && self->started && tracee_handles(t->id, signal);
    bool steps = t->enters_handler ||
                 (self->started && t->state != IN_SYSCALL && t->watch.next != INSTRUCTION_SYSCALL &&
                  (!self->scope->is_closed || self->is_opening));
    /* One that is about to make a system call will stop again at once, like one that steps. */
    if (t->state != IN_SYSCALL)
        t->state = steps || t->watch.next == INSTRUCTION_SYSCALL ? STEPPING : RUNNING;
    t->is_fenced = steps && !t->enters_handler && fence_in(self, t);
    (void)ptrace(steps && !t->is_fenced ? PTRACE_SINGLESTEP : PTRACE_SYSCALL, t->id, NULL,
                 (void *)(intptr_t)signal);
}

static bool changes_mappings(uint64_t call) {
    return call == SYS_mmap || call == SYS_munmap || call == SYS_mremap || call == SYS_mprotect ||
           call == SYS_pkey_mprotect;
}

static bool is_mapping(const tracer *self) {
    for (const thread *t = self->threads; t; t = t->next)
        if (t->mapping == MAPPING)
            return true;
    return false;
}

/* Until we have seen such a call end, the scope's ranges are out of date, and protecting them could
 * undo what it did. So these calls run one at a time, and the scope neither opens nor closes. */
static void admit_mapping(tracer *self) {
    thread *t = self->threads;
    while (t && t->mapping != MAPPING_HELD)
        t = t->next;
    if (!t || is_mapping(self))
        return;
    t->mapping = MAPPING;
    resume(self, t, 0);
}

/* No thread may run freely once the code is executable, or it would pass through unseen. */
static void open_when_ready(tracer *self) {
    thread *waiter = NULL;
    for (thread *t = self->threads; t && self->is_opening; t = t->next) {
        if (t->state == RUNNING || t->mapping == MAPPING)
            return;
        waiter = t->is_waiting ? t : waiter;
    }
    self->is_opening = false;
    if (waiter && scope_protect(self->scope, waiter->id, true))
        self->scope->is_closed = false;
    for (thread *t = self->threads; t && waiter; t = t->next) {
        if (!t->is_waiting)
            continue;
        t->is_waiting = false;
        watch_catch_up(&t->watch, t->id, self->judge, self->scope);
        resume(self, t, 0);
    }
}

static void wait_for_opening(tracer *self, thread *waiter) {
    waiter->is_waiting = true;
    for (thread *t = self->threads; t && !self->is_opening; t = t->next)
        if (t->state == RUNNING)
            (void)ptrace(PTRACE_INTERRUPT, t->id, NULL, NULL);
    self->is_opening = true;
}

static void close_if_idle(tracer *self, const thread *stopped) {
    if (!self->scope->only || self->scope->is_closed || stopped->steps_outside < LINGER_STEPS)
        return;
    for (const thread *t = self->threads; t; t = t->next)
        if ((t->watch.in_scope && t->state != IN_SYSCALL) || t->mapping == MAPPING)
            return;
    self->scope->is_closed = scope_protect(self->scope, stopped->id, false);
}

static void follow_mapping(tracer *self, const thread *t, uint64_t result) {
    if (t->syscall == SYS_mremap) {
        uint64_t vacated = t->arguments[3] & MREMAP_DONTUNMAP ? 0 : t->arguments[1];
        self->judge->is_stale |=
            scope_move(self->scope, t->arguments[0], vacated, result, t->arguments[2]);
        return;
    }
    bool maps = t->syscall == SYS_mmap;
    bool protects = t->syscall == SYS_mprotect || t->syscall == SYS_pkey_mprotect;
    (void)scope_forget(self->scope, maps ? result : t->arguments[0], t->arguments[1]);
    bool adds_code = (maps || protects) && (t->arguments[2] & PROT_EXEC);
    /* The loader maps a library's segments one by one, and its code is not the last. */
    self->judge->is_stale |= adds_code || (maps && !(t->arguments[3] & MAP_ANONYMOUS));
    if (adds_code && scope_scan(self->scope, t->id) && self->scope->is_closed)
        (void)scope_protect(self->scope, t->id, false);
}

static void on_syscall(tracer *self, thread *t) {
    struct __ptrace_syscall_info info = {0};
    (void)ptrace(PTRACE_GET_SYSCALL_INFO, t->id, (void *)sizeof info, &info);
    if (info.op == PTRACE_SYSCALL_INFO_ENTRY) {
        t->syscall = info.entry.nr;
        for (size_t i = 0; i < BKS_COUNT(t->arguments); i++)
            t->arguments[i] = info.entry.args[i];
        t->state = IN_SYSCALL;
        if (self->scope->only && changes_mappings(t->syscall))
            t->mapping = MAPPING_HELD;
        return;
    }
    t->state = STOPPED;
    if (self->started && !info.exit.is_error && changes_mappings(t->syscall))
        follow_mapping(self, t, (uint64_t)info.exit.rval);
    observe(self, t, t->syscall == SYS_rt_sigreturn ? ARRIVED_FROM_HANDLER : ARRIVED_BY_STEP);
    /* The kernel may move the PC back to run the call again, and we must see that entry too. */
    if (info.exit.is_error && t->syscall != SYS_rt_sigreturn && info.exit.rval <= -RESTART_FIRST)
        t->watch.next = INSTRUCTION_SYSCALL;
}

/* Returns the signal to deliver. */
static int on_signal(tracer *self, thread *t, int signal) {
    siginfo_t info = {0};
    (void)ptrace(PTRACE_GETSIGINFO, t->id, NULL, &info);
    bool was_stepping = t->state == STEPPING;
    bool from_kernel = info.si_code > 0 && info.si_code != SI_KERNEL;
    /* The stop at a handler's first instruction has a code that differs from one CPU to the next.
     */
    bool is_step = signal == SIGTRAP && was_stepping && (from_kernel || t->enters_handler);
    t->state = STOPPED;
    self->judge->agreed_callers = 0;
    observe(self, t, is_step && t->enters_handler ? ARRIVED_IN_HANDLER : ARRIVED_BY_STEP);
    if (is_step) {
        if (!t->enters_handler)
            judge_check_inside(self->judge, t->id, self->scope, &t->watch.stack);
        /* If it went on, the scope might open before it faults, and it would not be checked. */
        if (t->watch.in_scope && self->scope->is_closed)
            wait_for_opening(self, t);
        close_if_idle(self, t);
        return 0;
    }
    uint64_t address = (uint64_t)(uintptr_t)info.si_addr;
    bool is_ours = signal == SIGSEGV && info.si_code == SEGV_ACCERR && self->scope->only &&
                   address == t->watch.pc && t->watch.in_scope;
    if (is_ours && self->scope->is_closed)
        wait_for_opening(self, t);
    return is_ours ? 0 : signal;
}

static void on_exec(tracer *self, thread *t) {
    for (thread *other = self->threads, *next; other; other = next) {
        next = other->next;
        if (other != t && !other->is_child)
            drop_thread(self, other);
    }
    shadow_deinit(&t->watch.stack);
    *t = (thread){.next = t->next, .id = t->id, .state = IN_SYSCALL, .syscall = SYS_execve};
    self->scope->ranges.size = 0;
    self->scope->syscall = 0;
    self->scope->is_closed = self->is_opening = false;
    (void)scope_scan(self->scope, t->id);
    self->started = true;
    self->failed |= !judge_open(self->judge, t->id);
}

/* A new thread is watched. So is a process that shares our memory. Any other is let go. */
static bool on_birth(tracer *self, thread *t) {
    t->state = STOPPED;
    t->is_child = syscall(SYS_tgkill, self->pid, t->id, 0) != 0;
    if (t->is_child && !tracee_shares_memory(t->id)) {
        if (self->scope->only)
            (void)scope_protect(self->scope, t->id, true);
        return false;
    }
    observe(self, t, ARRIVED_BY_STEP);
    return true;
}

static void on_stop(tracer *self, thread *t, int status) {
    int event = status >> 16;
    int signal = WSTOPSIG(status);
    int deliver = 0;
    t->mapping = NOT_MAPPING;
    if (t->is_fenced)
        machine.lower_fence(t->id);
    t->is_fenced = false;
    if ((t->state == UNBORN && !on_birth(self, t)) || (event == PTRACE_EVENT_EXEC && t->is_child)) {
        (void)ptrace(PTRACE_DETACH, t->id, NULL, NULL);
        drop_thread(self, t);
        return;
    }
    if (event == PTRACE_EVENT_EXEC) {
        on_exec(self, t);
    } else if (event == PTRACE_EVENT_EXIT) {
        t->state = IN_SYSCALL;
    } else if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) { /* job control */
        t->state = STOPPED;
        (void)ptrace(PTRACE_LISTEN, t->id, NULL, NULL);
        return;
    } else if (event == PTRACE_EVENT_STOP && t->state == RUNNING) {
        observe(self, t, ARRIVED_BY_STEP);
    } else if (!event && signal == SYSCALL_STOP) {
        on_syscall(self, t);
    } else if (!event) {
        deliver = on_signal(self, t, signal);
    }
    if (!t->is_waiting && t->mapping != MAPPING_HELD)
        resume(self, t, deliver);
}

/* A step is two context switches, which are twice as quick on one CPU. */
static void share_one_cpu(pid_t pid) {
    cpu_set_t one;
    int cpu = sched_getcpu();
    CPU_ZERO(&one);
    CPU_SET((size_t)(cpu > 0 ? cpu : 0), &one);
    if (sched_setaffinity(pid, sizeof one, &one) == 0)
        (void)sched_setaffinity(0, sizeof one, &one);
}

bool tracer_run(char **arguments, scope *watched, judge *checker, int *wait_status) {
    tracer self = {.pid = tracee_launch(arguments), .scope = watched, .judge = checker};
    if (self.pid < 0)
        return false;
    if (!watched->only)
        share_one_cpu(self.pid);
    /* An interrupt is for the program. If it ends that, we still report what we have found. */
    (void)signal(SIGINT, SIG_IGN);
    find_thread(&self, self.pid)->state = RUNNING;
    while (!self.failed) {
        int status;
        pid_t id = waitpid(-1, &status, __WALL);
        if (id < 0 && errno == EINTR)
            continue;
        if (id < 0)
            break;
        if (WIFSTOPPED(status))
            on_stop(&self, find_thread(&self, id), status);
        else
            drop_thread(&self, find_thread(&self, id));
        if (!WIFSTOPPED(status) && id == self.pid)
            *wait_status = status;
        open_when_ready(&self);
        admit_mapping(&self);
    }
    while (self.threads)
        drop_thread(&self, self.threads);
    bks_map_deinit(&self.sequences, NULL);
    return self.started && !self.failed;
}
