#include "os/code.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "os/linux/views.h"
#include "os/private_code.h"

/* membarrier()'s private expedited commands. musl comes without the kernel's headers. */
enum { SYNC_CORE = 1 << 5, REGISTER_SYNC_CORE = 1 << 6 };

static bool barrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

bks_status bks_os_sync_cores(bks_error *error) {
    if (barrier(SYNC_CORE) || (barrier(REGISTER_SYNC_CORE) && barrier(SYNC_CORE)))
        return BKS_OK;
    return bks_fail_errno(error, errno, "live patching needs membarrier() of Linux 4.16 or later");
}

/* Whether this file's own code, which a static link puts beside the user's, may lie in the range.
 */
static bool holds_us(uint64_t start, uint64_t end) {
    enum { MARGIN = 4096 };
    uint64_t us = (uint64_t)(uintptr_t)bks_os_write_code;
    return us + MARGIN > start && us - MARGIN < end;
}

/* False in a hardened process, where code that was made writable would never run again. */
static bool may_regain_execute(void) {
    bks_pages probe;
    if (bks_os_reserve(bks_os_page_size(), 0, &probe, NULL) != BKS_OK)
        return false;
    bool may = bks_os_protect(&probe, 0, probe.size, BKS_ACCESS_EXECUTE, NULL) == BKS_OK;
    bks_os_release(&probe);
    return may;
}

static bks_status write_unprotected(void *address, const void *bytes, size_t size,
                                    bks_error *error) {
    uint64_t start = bks_align_down(bks_address(address), bks_os_page_size());
    uint64_t end = bks_align_up(bks_address(address) + size, bks_os_page_size());
    if (!may_regain_execute())
        return bks_os_swap_private(address, bytes, size, BKS_ACCESS_EXECUTE, error);
    if (holds_us(start, end))
        return bks_fail(error, BKS_ERROR_PERMISSION,
                        "the site shares a page with the library, and /proc/self/mem is closed");
    if (mprotect(bks_pointer(start), end - start, PROT_READ | PROT_WRITE) != 0)
        return bks_fail_errno(error, errno, "cannot make the code at %p writable", address);
    memcpy(address, bytes, size);
    if (mprotect(bks_pointer(start), end - start, PROT_READ | PROT_EXEC) != 0)
        return bks_fail_errno(error, errno, "cannot make the code at %p executable", address);
    return BKS_OK;
}

bks_status bks_os_write_code(void *address, const void *bytes, size_t size, bks_error *error) {
    if (!bks_write_through_kernel(address, bytes, size))
        BKS_TRY(write_unprotected(address, bytes, size, error));
    bks_os_flush_code(address, size);
    return BKS_OK;
}

void *bks_os_map_at(uint64_t wanted, size_t size) {
    void *address =
        mmap(bks_pointer(wanted), size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bks_address(address) == wanted)
        return address;
    if (address != MAP_FAILED)
        munmap(address, size);
    return NULL;
}

bks_status bks_os_seal_mapped(void *address, size_t size, size_t mapped, bks_error *error) {
    if (mprotect(address, size, PROT_READ | PROT_EXEC) == 0 ||
        bks_replace_with_copy(address, address, size, PROT_READ | PROT_EXEC)) {
        bks_os_flush_code(address, size);
        return BKS_OK;
    }
    bks_status status = bks_fail_errno(error, errno, "cannot make veneers executable");
    munmap(address, mapped);
    return status;
}
