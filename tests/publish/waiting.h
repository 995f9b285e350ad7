#ifndef BKS_TESTS_PUBLISH_WAITING_H
#define BKS_TESTS_PUBLISH_WAITING_H

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Says "ready" and waits for a debugger. lldb 19 misreads glibc's own pause(). */
__attribute__((noinline)) static void wait_here(void *const *unused) {
    (void)unused;
    prctl(PR_SET_PTRACER, getppid());
    syscall(SYS_write, STDOUT_FILENO, "ready\n", sizeof "ready");
    while (syscall(SYS_pause))
        continue;
}

#endif
