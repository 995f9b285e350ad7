/* A sample's copy of the stack ends at a page that the kernel is moving to compact memory. It
 * leaves alone the pages that a pipe refers to, so with this every sample can be asked to be whole.
 * Where a call fails, that rare cut is all that is risked. */
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

enum { PAGE = 4096, HELD = 16 * PAGE /* a pipe's capacity */ };

/* The arguments lie just above the first frame. */
__attribute__((constructor)) static void hold_stack(int count, char **words) {
    (void)count;
    char *top = (char *)words + -(uintptr_t)words % PAGE;
    const struct iovec pages = {top - HELD, HELD};
    int ends[2];
    if (!pipe2(ends, O_CLOEXEC) && !madvise(pages.iov_base, HELD, MADV_POPULATE_WRITE))
        (void)vmsplice(ends[1], &pages, 1, SPLICE_F_NONBLOCK);
}
