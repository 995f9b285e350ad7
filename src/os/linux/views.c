/* The memory is anonymous and shared, and mremap() maps it a second time. That needs no file
 * descriptor, default cores include it, and perf takes it for JIT memory. Where mremap() cannot
 * duplicate a mapping, as under qemu-user and valgrind, a memfd does the same job. */
#include "os/linux/views.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "os/linux/file_size.h"

enum { WRITABLE = PROT_READ | PROT_WRITE };

bool bks_map_zeros(void *place, size_t size, int protection) {
    int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return mmap(place, size, protection, flags, -1, 0) != MAP_FAILED;
}

static void unmap(void *view, size_t size) {
    int cause = errno;
    if (view != MAP_FAILED)
        munmap(view, size);
    errno = cause;
}

/* A mapping that fails may leave a hole at `place`, which somebody else would fill. */
static bool give_up(void *place, size_t size, const bks_view_pair *views) {
    int cause = errno;
    unmap(views->write, size);
    if (place)
        (void)bks_map_zeros(place, size, PROT_READ);
    else
        unmap(views->run, size);
    errno = cause;
    return false;
}

static bool map_twice_by_file(void *place, size_t size, int protection, bks_view_pair *views) {
    *views = (bks_view_pair){MAP_FAILED, MAP_FAILED};
    int file = memfd_create("backstair", MFD_CLOEXEC);
    if (file < 0)
        return give_up(place, size, views);
    if (bks_file_may_reach(size) && ftruncate(file, (off_t)size) == 0)
        views->write = mmap(NULL, size, WRITABLE, MAP_SHARED, file, 0);
    if (views->write != MAP_FAILED)
        views->run = mmap(place, size, protection, MAP_SHARED | (place ? MAP_FIXED : 0), file, 0);
    int cause = errno;
    close(file);
    errno = cause;
    return views->run != MAP_FAILED || give_up(place, size, views);
}

bool bks_map_twice(void *place, size_t size, int protection, bks_view_pair *views) {
    int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE | (place ? MAP_FIXED : 0);
    *views = (bks_view_pair){mmap(place, size, protection, flags, -1, 0), MAP_FAILED};
    if (views->run == MAP_FAILED)
        return give_up(place, size, views);
    views->write = mremap(views->run, 0, size, MREMAP_MAYMOVE);
    if (views->write != MAP_FAILED)
        return mprotect(views->write, size, WRITABLE) == 0 || give_up(place, size, views);
    if (!place)
        unmap(views->run, size);
    return map_twice_by_file(place, size, protection, views);
}

bool bks_move_view(void *view, size_t size, void *place) {
    return mremap(view, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, place) != MAP_FAILED;
}

/* It is private if it can be, since a debugger sets no breakpoint in shared memory. */
static void *map_copy(const void *bytes, size_t size, int protection) {
    void *copy = mmap(NULL, size, WRITABLE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED)
        return NULL;
    if (mprotect(memcpy(copy, bytes, size), size, protection) == 0)
        return copy;
    unmap(copy, size);
    bks_view_pair views;
    if ((errno != EACCES && errno != EPERM) || !bks_map_twice(NULL, size, protection, &views))
        return NULL;
    unmap(memcpy(views.write, bytes, size), size);
    return views.run;
}

bool bks_replace_with_copy(void *place, const void *bytes, size_t size, int protection) {
    void *copy = map_copy(bytes, size, protection);
    if (!copy || bks_move_view(copy, size, place))
        return copy != NULL;
    unmap(copy, size);
    return false;
}

bool bks_write_through_kernel(void *address, const void *bytes, size_t size) {
    int file = open("/proc/self/mem", O_WRONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    bool done = pwrite(file, bytes, size, (off_t)bks_address(address)) == (ssize_t)size;
    close(file);
    return done;
}
