/* Guarded reads and writes without process_vm_readv(). The arguments take more away:
 *
 *     no_pipe      pipe2() fails too
 *     late_unmap   a probe finds every page readable, as if the page went just after it */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "os/self.h"
#include "support/seccomp.h"

enum { PAGE = 4096, SPAN = 3 * PAGE };

static void show(bks_status status) { printf("%s ", status == BKS_OK ? "done" : "refused"); }

int main(int argc, char **argv) {
    static char copy[SPAN];
    char *pages = mmap(NULL, SPAN + PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint64_t start = (uintptr_t)pages;
    for (int i = 0; i < SPAN; i++)
        pages[i] = (char)(i % 251);
    bool is_set_up = !setrlimit(RLIMIT_CORE, &(struct rlimit){0}) && !munmap(pages + SPAN, PAGE) &&
                     deny(SYS_process_vm_readv, EPERM) && deny(SYS_process_vm_writev, EPERM);
    for (int i = 1; i < argc; i++)
        is_set_up &=
            strcmp(argv[i], "no_pipe") ? deny(SYS_rt_sigprocmask, EINVAL) : deny(SYS_pipe2, EMFILE);
    int next_descriptor = dup(0);
    if (!is_set_up || close(next_descriptor))
        return 2;

    show(bks_os_guarded_read(start + 1, copy, SPAN - 1));
    show(bks_os_guarded_read(start + SPAN - 2, &(uint64_t){0}, sizeof(uint64_t)));
    show(bks_os_guarded_write(start, copy, SPAN - 1));
    if (mprotect(pages, PAGE, PROT_READ))
        return 2;
    errno = EDOM;
    bks_status to_read_only = bks_os_guarded_write(start, "?", 1);
    bool keeps_errno = errno == EDOM;
    show(to_read_only);
    for (int i = 0; i < SPAN - 1; i++)
        if (pages[i] != (char)((i + 1) % 251))
            return 1;
    return !keeps_errno || dup(0) != next_descriptor;
}
