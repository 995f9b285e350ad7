#include "os/pages.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "os/linux/views.h"

size_t bks_os_page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static bool share(bks_pages *pages) {
    void *views[2];
    if (!bks_map_twice(pages->shared_size, views))
        return false;
    pages->alias = views[0];
    if (mprotect(views[1], pages->shared_size, PROT_NONE) == 0 &&
        bks_move_view(views[1], pages->shared_size, pages->base))
        return true;
    int cause = errno;
    munmap(views[1], pages->shared_size);
    errno = cause;
    return false;
}

bks_status bks_os_reserve(size_t size, size_t shared_size, bks_pages *pages, bks_error *error) {
    void *base = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED)
        return bks_fail_errno(error, errno, "cannot reserve %zu bytes for code", size);
    *pages = (bks_pages){.base = base, .size = size, .shared_size = shared_size};
    if (!shared_size || share(pages))
        return BKS_OK;
    bks_status status = bks_fail_errno(error, errno, "cannot map %zu bytes twice", shared_size);
    bks_os_release(pages);
    return status;
}

void bks_os_release(const bks_pages *pages) {
    if (pages->alias)
        munmap(pages->alias, pages->shared_size);
    munmap(pages->base, pages->size);
}

bks_status bks_os_provide(const bks_pages *pages, size_t offset, size_t size, bks_error *error) {
    (void)pages, (void)offset, (void)size, (void)error;
    return BKS_OK;
}

bks_status bks_os_protect(const bks_pages *pages, size_t offset, size_t size, bks_access access,
                          bks_error *error) {
    static const int protections[] = {[BKS_ACCESS_NONE] = PROT_NONE,
                                      [BKS_ACCESS_READ] = PROT_READ,
                                      [BKS_ACCESS_WRITE] = PROT_READ | PROT_WRITE,
                                      [BKS_ACCESS_EXECUTE] = PROT_READ | PROT_EXEC};
    if (mprotect(pages->base + offset, size, protections[access]) != 0)
        return bks_fail_errno(error, errno, "cannot change the protection of JIT memory");
    return BKS_OK;
}

void bks_os_discard(const bks_pages *pages, size_t offset, size_t size) {
    if (offset < pages->shared_size)
        madvise(pages->alias + offset, size, MADV_REMOVE);
    else
        madvise(pages->base + offset, size, MADV_DONTNEED);
}

void bks_os_flush_code(void *address, size_t size) {
    __builtin___clear_cache((char *)address, (char *)address + size);
}
