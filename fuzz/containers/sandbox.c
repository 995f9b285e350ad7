#include "containers/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/file.h"
#include "os/search.h"
#include "support/fuzz.h"

enum { MAX_FILES = 8 };

typedef struct file {
    const char *name;
    bks_span bytes;
} file;

static file files[MAX_FILES];
static size_t file_count; /* 0 between inputs, when libFuzzer uses its own files */

bks_span sandbox_enter(bks_span input) {
    files[file_count++] = (file){"input", fuzz_next_part(&input)};
    while (input.size && file_count < MAX_FILES) {
        bks_reader part = bks_reader_over(fuzz_next_part(&input));
        const char *name = bks_read_string(&part);
        files[file_count++] = (file){name, bks_read_span(&part, bks_reader_left(&part))};
    }
    return files[0].bytes;
}

void sandbox_leave(void) { file_count = 0; }

bool sandbox_find(const char *path, bks_span *bytes) {
    const char *slash = strrchr(path, '/');
    for (size_t i = 0; i < file_count; i++) {
        if (!strcmp(files[i].name, slash ? slash + 1 : path)) {
            *bytes = files[i].bytes;
            return true;
        }
    }
    errno = ENOENT;
    return false;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */

bks_status __wrap_bks_os_map_file(const char *path, bks_span *bytes, bks_error *error) {
    bks_span found;
    if (!sandbox_find(path, &found))
        return bks_fail_errno(error, ENOENT, "%s", path);
    *bytes = (bks_span){found.size ? memcpy(malloc(found.size), found.data, found.size) : NULL,
                        found.size};
    return BKS_OK;
}

bks_status __wrap_bks_os_copy_file(const char *path, uint64_t largest, bks_span *bytes,
                                   bks_error *error) {
    if (sandbox_find(path, bytes) && bytes->size > largest)
        return bks_fail(error, BKS_ERROR_LIMIT, "%s: too large", path);
    return __wrap_bks_os_map_file(path, bytes, error);
}

void __wrap_bks_os_unmap_file(bks_span bytes) { free((void *)bytes.data); }

bool __wrap_bks_os_each_spelling(const char *folder, const char *name, bks_path_visitor *visit,
                                 void *context) {
    char path[PATH_MAX];
    FUZZ_CHECK(*folder && !strchr(name, '/') && strcmp(name, "..") != 0);
    return (size_t)snprintf(path, sizeof path, "%s/%s", folder, name) < sizeof path &&
           visit(context, path);
}

int __real_stat(const char *path, struct stat *about);

int __wrap_stat(const char *path, struct stat *about) {
    bks_span bytes;
    if (!file_count)
        return __real_stat(path, about);
    if (!sandbox_find(path, &bytes))
        return -1;
    *about = (struct stat){.st_ino = bks_address(bytes.data),
                           .st_mode = S_IFREG | S_IRUSR,
                           .st_size = (off_t)bytes.size};
    return 0;
}

char *__wrap_realpath(const char *path, char *resolved) {
    bks_span bytes;
    bool fits = (size_t)snprintf(resolved, PATH_MAX, SANDBOX_FOLDER "/%s", path) < PATH_MAX;
    return fits && sandbox_find(path, &bytes) ? resolved : NULL;
}

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* Defined, not wrapped, since libdw opens files by itself. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int open(const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    if (!file_count)
        return (int)syscall(SYS_openat, AT_FDCWD, path, flags, mode);
    FUZZ_CHECK((flags & O_ACCMODE) == O_RDONLY);
    /* The library holds a file by O_PATH, and then opens it again through /proc. */
    static int held = -1;
    int again = held;
    held = -1;
    if (again >= 0 && !strncmp(path, "/proc/", strlen("/proc/")))
        return dup(again);
    bks_span bytes;
    if (!sandbox_find(path, &bytes))
        return -1;
    int descriptor = memfd_create("sandbox", MFD_CLOEXEC);
    FUZZ_CHECK(descriptor >= 0 &&
               pwrite(descriptor, bytes.data, bytes.size, 0) == (ssize_t)bytes.size);
    held = flags & O_PATH ? descriptor : -1;
    return descriptor;
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
