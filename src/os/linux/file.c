#include "os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bks_status check_regular(int result, const struct stat *info, const char *path,
                                bks_error *error) {
    if (result != 0)
        return bks_fail_errno(error, errno, "%s", path);
    if (!S_ISREG(info->st_mode))
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "%s: not a regular file", path);
    return BKS_OK;
}

bks_status bks_os_map_file(const char *path, bks_span *bytes, bks_error *error) {
    /* Merely opening a device can act on it. The second check covers a swap in between. */
    struct stat info;
    BKS_TRY(check_regular(stat(path, &info), &info, path, error));
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file < 0)
        return bks_fail_errno(error, errno, "%s", path);
    *bytes = (bks_span){NULL, 0};
    bks_status status = check_regular(fstat(file, &info), &info, path, error);
    if (status == BKS_OK && info.st_size > 0) {
        void *data = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, file, 0);
        if (data == MAP_FAILED)
            status = bks_fail_errno(error, errno, "%s", path);
        else
            *bytes = (bks_span){data, (size_t)info.st_size};
    }
    close(file);
    return status;
}

void bks_os_unmap_file(bks_span bytes) {
    if (bytes.size)
        munmap(bks_pointer(bks_address(bytes.data)), bytes.size);
}
