/* The memory is anonymous and shared, and mremap() maps it a second time. That needs no file
 * descriptor, default cores include it, and perf takes it for JIT memory. Where mremap() cannot
 * duplicate a mapping, as under qemu-user and valgrind, a memfd does the same job. */
#include "os/linux/views.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

static bool map_twice_by_file(size_t size, void *views[2]) {
    int file = memfd_create("backstair", MFD_CLOEXEC);
    if (file < 0)
        return false;
    views[0] = views[1] = MAP_FAILED;
    if (ftruncate(file, (off_t)size) == 0)
        for (int i = 0; i < 2; i++)
            views[i] = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    int cause = errno;
    bool mapped = views[0] != MAP_FAILED && views[1] != MAP_FAILED;
    for (int i = 0; i < 2 && !mapped; i++)
        if (views[i] != MAP_FAILED)
            munmap(views[i], size);
    close(file);
    errno = cause;
    return mapped;
}

bool bks_map_twice(size_t size, void *views[2]) {
    views[0] =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (views[0] == MAP_FAILED)
        return false;
    views[1] = mremap(views[0], 0, size, MREMAP_MAYMOVE);
    if (views[1] != MAP_FAILED)
        return true;
    munmap(views[0], size);
    return map_twice_by_file(size, views);
}

bool bks_move_view(void *view, size_t size, void *place) {
    return mremap(view, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, place) != MAP_FAILED;
}
