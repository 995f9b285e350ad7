#include "os/pages.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "os/linux/views.h"

size_t bks_os_page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static void *reserve(size_t size) {
    void *base = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return base == MAP_FAILED ? NULL : base;
}

/* A shared part is mapped a piece at a time; see jit/linux/sharing.c. */
bks_status bks_os_reserve(size_t size, size_t shared_size, bks_pages *pages, bks_error *error) {
    *pages = (bks_pages){.base = reserve(size), .size = size, .shared_size = shared_size};
    if (!pages->base)
        return bks_fail_errno(error, errno, "cannot reserve %zu bytes for code", size);
    pages->alias = shared_size ? reserve(shared_size) : NULL;
    if (!shared_size || pages->alias)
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

int bks_protection_for(bks_access access) {
    static const int protections[] = {[BKS_ACCESS_NONE] = PROT_NONE,
                                      [BKS_ACCESS_READ] = PROT_READ,
                                      [BKS_ACCESS_WRITE] = PROT_READ | PROT_WRITE,
                                      [BKS_ACCESS_EXECUTE] = PROT_READ | PROT_EXEC};
    return protections[access];
}

bks_status bks_os_protect(const bks_pages *pages, size_t offset, size_t size, bks_access access,
                          bks_error *error) {
    if (mprotect(pages->base + offset, size, bks_protection_for(access)) == 0)
        return BKS_OK;
    if (access == BKS_ACCESS_EXECUTE && (errno == EACCES || errno == EPERM))
        return bks_fail_errno(error, errno,
                              "this process may not make memory executable, so it needs "
                              "BKS_BACKING_DUAL");
    return bks_fail_errno(error, errno, "cannot change the protection of JIT memory");
}

/* A hardened process may map memory as executable, but not make it so. */
bks_status bks_os_open_unused(const bks_pages *pages, size_t offset, size_t size, bks_access access,
                              bks_error *error) {
    if (access != BKS_ACCESS_EXECUTE)
        return bks_os_protect(pages, offset, size, access, error);
    if (bks_map_zeros(pages->base + offset, size, bks_protection_for(access)))
        return BKS_OK;
    return bks_fail_errno(error, errno, "cannot map %zu bytes for code", size);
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
