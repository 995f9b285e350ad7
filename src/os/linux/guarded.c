/* Reads and writes that cannot fault.
 *
 * process_vm_readv() on ourselves does the job in one step. Where seccomp or an emulator denies
 * it, the kernel copies the bytes through a pipe that lives for that one copy. If there can be no
 * pipe either, each page is probed with a system call that is harmless and universally allowed.
 * Only that leaves a moment in which another thread could unmap the page. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "os/self.h"

enum { KERNEL_SIGSET_SIZE = 8, NO_SUCH_HOW = -1 };

/* rt_sigprocmask() copies the new mask in before it rejects `how`. */
bool bks_os_page_is_readable(uint64_t address) {
    uint64_t page = bks_align_down(address, BKS_SMALLEST_PAGE);
    int saved = errno;
    bool readable = page &&
                    syscall(SYS_rt_sigprocmask, NO_SUCH_HOW, page, NULL, KERNEL_SIGSET_SIZE) < 0 &&
                    errno == EINVAL;
    errno = saved;
    return readable;
}

/* Gives BKS_ERROR_PERMISSION if the call itself is unavailable. */
static bks_status transfer(long call, uint64_t address, void *buffer, size_t length) {
    struct iovec local = {buffer, length};
    struct iovec remote = {bks_pointer(address), length};
    int saved = errno;
    /* The thread's id still works after the main thread has exited. */
    long done = syscall(call, syscall(SYS_gettid), &local, 1L, &remote, 1L, 0L);
    bool denied = done < 0 && errno != EFAULT;
    errno = saved;
    if (denied)
        return BKS_ERROR_PERMISSION;
    return done == (long)length ? BKS_OK : BKS_ERROR_UNMAPPED;
}

static bks_status pass_through(const int ends[2], uint64_t to, uint64_t from, size_t length) {
    for (size_t done = 0, size; done < length; done += size) {
        size = bks_min(length - done, PIPE_BUF);
        long moved = syscall(SYS_write, ends[1], from + done, size);
        if (moved == (long)size)
            moved = syscall(SYS_read, ends[0], to + done, size);
        if (moved != (long)size)
            return moved < 0 && errno != EFAULT ? BKS_ERROR_PERMISSION : BKS_ERROR_UNMAPPED;
    }
    return BKS_OK;
}

/* Gives BKS_ERROR_PERMISSION if pipes are unavailable. libc's wrappers would be points at which
 * the thread can be cancelled. */
static bks_status copy_by_pipe(uint64_t to, uint64_t from, size_t length) {
    int ends[2];
    int saved = errno;
    bks_status status = BKS_ERROR_PERMISSION;
    if (syscall(SYS_pipe2, ends, O_CLOEXEC | O_NONBLOCK) == 0) {
        status = pass_through(ends, to, from, length);
        (void)syscall(SYS_close, ends[0]);
        (void)syscall(SYS_close, ends[1]);
    }
    errno = saved;
    return status;
}

BKS_UNSANITIZED static void copy_unchecked(volatile uint8_t *to, const volatile uint8_t *from,
                                           size_t length) {
    for (size_t i = 0; i < length; i++)
        to[i] = from[i];
}

static bool is_readable(uint64_t address, size_t length) {
    uint64_t end;
    if (!bks_add(address, length, &end))
        return false;
    for (; address < end; address = bks_align_up(address + 1, BKS_SMALLEST_PAGE))
        if (!bks_os_page_is_readable(address))
            return false;
    return true;
}

bks_status bks_os_guarded_read(uint64_t address, void *buffer, size_t length) {
    bks_status status = transfer(SYS_process_vm_readv, address, buffer, length);
    if (status == BKS_ERROR_PERMISSION)
        status = copy_by_pipe(bks_address(buffer), address, length);
    if (status != BKS_ERROR_PERMISSION)
        return status;
    if (!is_readable(address, length))
        return BKS_ERROR_UNMAPPED;
    copy_unchecked(buffer, bks_pointer(address), length);
    return BKS_OK;
}

/* rt_sigprocmask() stores the old mask, so a word that it could write is put back. */
static bool is_writable(uint64_t address) {
    uint64_t word = bks_align_down(address, KERNEL_SIGSET_SIZE);
    uint8_t old[KERNEL_SIGSET_SIZE];
    copy_unchecked(old, bks_pointer(word), sizeof old);
    int saved = errno;
    bool writable = syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, word, KERNEL_SIGSET_SIZE) == 0;
    errno = saved;
    if (writable)
        copy_unchecked(bks_pointer(word), old, sizeof old);
    return writable;
}

bks_status bks_os_guarded_write(uint64_t address, const void *buffer, size_t length) {
    bks_status status =
        transfer(SYS_process_vm_writev, address, bks_pointer(bks_address(buffer)), length);
    if (status == BKS_ERROR_PERMISSION)
        status = copy_by_pipe(address, bks_address(buffer), length);
    if (status != BKS_ERROR_PERMISSION)
        return status;
    if (!is_readable(address, length))
        return BKS_ERROR_UNMAPPED;
    for (uint64_t at = address; at < address + length; at = bks_align_up(at + 1, BKS_SMALLEST_PAGE))
        if (!is_writable(at))
            return BKS_ERROR_UNMAPPED;
    copy_unchecked(bks_pointer(address), buffer, length);
    return BKS_OK;
}
