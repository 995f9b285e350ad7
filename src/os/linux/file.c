#include "os/file.h"

#include <sys/mman.h>
#include <time.h>

#include "base/map.h"
#include "os/cancel.h"
#include "os/linux/regular_file.h"

static bks_status open_file(const char *path, int *file, size_t *size, bks_error *error) {
    struct stat about;
    *file = bks_open_regular(path, false, &about);
    if (*file < 0 && errno == BKS_NOT_REGULAR)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "%s: not a regular file", path);
    if (*file < 0)
        return bks_fail_errno(error, errno, "%s", path);
    *size = (size_t)about.st_size;
    return BKS_OK;
}

static bks_status map_file(const char *path, bks_span *bytes, bks_error *error) {
    int file;
    size_t size = 0;
    BKS_TRY(open_file(path, &file, &size, error));
    void *data = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : NULL;
    bks_status status = data == MAP_FAILED ? bks_fail_errno(error, errno, "%s", path) : BKS_OK;
    *bytes = status == BKS_OK ? (bks_span){data, size} : (bks_span){NULL, 0};
    close(file);
    return status;
}

/* Returns 0 or an errno value. A file that shrinks meanwhile gives what was left of it. */
static int read_copy(int file, size_t size, bks_span *bytes) {
    uint8_t *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED)
        return errno;
    size_t done = 0;
    int cause = 0;
    for (ssize_t count; !cause && done < size && (count = read(file, copy + done, size - done));) {
        if (count > 0)
            done += (size_t)count;
        else if (errno != EINTR)
            cause = errno;
    }
    size_t kept = cause ? 0 : bks_align_up(done, (size_t)sysconf(_SC_PAGESIZE));
    if (kept < size)
        munmap(copy + kept, size - kept);
    if (kept)
        *bytes = (bks_span){copy, done};
    return cause;
}

static bks_status copy_file(const char *path, uint64_t largest, bks_span *bytes, bks_error *error) {
    int file;
    size_t size = 0;
    BKS_TRY(open_file(path, &file, &size, error));
    *bytes = (bks_span){NULL, 0};
    int cause = size && size <= largest ? read_copy(file, size, bytes) : 0;
    close(file);
    if (size > largest)
        return bks_fail(error, BKS_ERROR_LIMIT, "%s: too large", path);
    return cause ? bks_fail_errno(error, cause, "%s", path) : BKS_OK;
}

bks_status bks_os_map_file(const char *path, bks_span *bytes, bks_error *error) {
    int cancel_state = bks_os_hold_cancel();
    bks_status status = map_file(path, bytes, error);
    bks_os_allow_cancel(cancel_state);
    return status;
}

bks_status bks_os_copy_file(const char *path, uint64_t largest, bks_span *bytes, bks_error *error) {
    int cancel_state = bks_os_hold_cancel();
    bks_status status = copy_file(path, largest, bytes, error);
    bks_os_allow_cancel(cancel_state);
    return status;
}

void bks_os_unmap_file(bks_span bytes) {
    if (bytes.size)
        munmap(bks_pointer(bks_address(bytes.data)), bytes.size);
}

uint64_t bks_os_file_key(const char *path) {
    struct stat about;
    if (stat(path, &about) != 0)
        return 0;
    const uint64_t identity[] = {about.st_dev, about.st_ino, (uint64_t)about.st_size,
                                 (uint64_t)about.st_mtim.tv_sec, (uint64_t)about.st_mtim.tv_nsec};
    return bks_hash_bytes(identity, sizeof identity);
}

uint64_t bks_os_file_version(const char *path) {
    struct stat about;
    struct timespec tick;
    if (stat(path, &about) != 0)
        return BKS_FILE_ABSENT;
    if (clock_gettime(CLOCK_REALTIME_COARSE, &tick) != 0 ||
        (about.st_ctim.tv_sec == tick.tv_sec && about.st_ctim.tv_nsec >= tick.tv_nsec))
        return BKS_FILE_UNCERTAIN;
    const uint64_t state[] = {about.st_dev, about.st_ino, (uint64_t)about.st_size,
                              (uint64_t)about.st_ctim.tv_sec, (uint64_t)about.st_ctim.tv_nsec};
    return bks_hash_bytes(state, sizeof state) | BKS_BIT(63);
}

uint64_t bks_os_file_inode(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 ? about.st_ino : 0;
}
