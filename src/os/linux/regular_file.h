/* The one way to open a path that a target names. It needs libc alone and has no source file, so
 * that the adapters can include it too. Signal-safe, but for errno. */
#ifndef BKS_OS_LINUX_REGULAR_FILE_H
#define BKS_OS_LINUX_REGULAR_FILE_H

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* The errno for a file that is there, but is a FIFO, socket, device or folder. */
enum { BKS_NOT_REGULAR = ENXIO };

/* These call their files regular, but each is a door to a driver: reading /proc/kmsg blocks, and
 * mapping a PCI resource reaches the hardware. */
static inline bool bks_is_kernel_interface(const struct statfs *system) {
    static const uint32_t types[] = {0x9fa0 /* proc */,         0x62656572 /* sysfs */,
                                     0x64626720 /* debugfs */,  0x74726163 /* tracefs */,
                                     0x73636673 /* security */, 0x62656570 /* configfs */};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if ((uint32_t)system->f_type == types[i])
            return true;
    return false;
}

static inline int bks_reopen_for_reading(int handle, const char *path) {
    enum { FLAGS = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY };
    static const char folder[] = "/proc/thread-self/fd/";
    char link[sizeof folder + sizeof "2147483647"] = {0};
    char *start = link + sizeof link - 1;
    do
        *--start = (char)('0' + handle % 10);
    while (handle /= 10);
    start = memcpy(start - (sizeof folder - 1), folder, sizeof folder - 1);
    int file = open(start, FLAGS);
    /* Without /proc a swap can still make us open something else, though not wait for it. */
    return file < 0 && errno == ENOENT ? open(path, FLAGS) : file;
}

/* Gives a descriptor for reading and the file's status, or -1 and errno. `is_named_by_user` admits
 * files such as /proc/vmcore.
 *
 * Merely opening a device can act on it, and a path can be swapped between a check and an open. So
 * the file is first held by O_PATH, which no driver sees, and then that very file is opened. */
static inline int bks_open_regular(const char *path, bool is_named_by_user, struct stat *about) {
    int handle = open(path, O_PATH | O_CLOEXEC);
    if (handle < 0)
        return -1;
    struct statfs system;
    int file = -1;
    if (fstat(handle, about) == 0) {
        if (!S_ISREG(about->st_mode) || (!is_named_by_user && fstatfs(handle, &system) == 0 &&
                                         bks_is_kernel_interface(&system)))
            errno = BKS_NOT_REGULAR;
        else
            file = bks_reopen_for_reading(handle, path);
    }
    int cause = errno;
    close(handle);
    errno = cause;
    return file;
}

#endif
