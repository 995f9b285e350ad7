#include "publish/linux/perf_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "jit/jit.h"
#include "os/linux/file_size.h"
#include "os/lock.h"

enum { NANOSECONDS = 1000000000, WORTH_KEEPING = 1 << 16 };

typedef struct user {
    bks_perf_file *file;
    const bks_jit_options *options;
} user;

void bks_write_printable(bks_writer *out, const char *text) {
    enum { DELETE = 0x7f };
    for (const uint8_t *at = (const uint8_t *)text; *at; at++) {
        char escape[sizeof "\\xNN"];
        if (*at >= ' ' && *at != DELETE)
            bks_write_u8(out, *at);
        else if (snprintf(escape, sizeof escape, "\\x%02x", *at) > 0)
            bks_write_bytes(out, escape, sizeof escape - 1);
    }
}

static int64_t nanoseconds(struct timespec time) {
    return time.tv_sec * (int64_t)NANOSECONDS + time.tv_nsec;
}

/* In clock ticks since boot, or 0 if /proc does not say. */
static int64_t process_start(void) {
    enum { NAME_FIELD = 2, START_FIELD = 22 };
    char text[1024] = "";
    int descriptor = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return 0;
    const char *at = read(descriptor, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
    close(descriptor);
    for (int field = NAME_FIELD; at && field < START_FIELD; field++)
        at = strchr(at + 1, ' ');
    return at ? strtoll(at, NULL, 10) : 0;
}

/* Whether an earlier process with our pid left it. Anything newer is another JIT's in this one. */
static bool is_stale(const struct stat *status) {
    enum { COARSE_CLOCK_LAG = NANOSECONDS / 50 };
    struct timespec now;
    struct timespec uptime;
    clock_gettime(CLOCK_REALTIME, &now);
    clock_gettime(CLOCK_BOOTTIME, &uptime);
    int64_t age = nanoseconds(uptime) - process_start() * (NANOSECONDS / sysconf(_SC_CLK_TCK));
    return nanoseconds(status->st_mtim) < nanoseconds(now) - age - COARSE_CLOCK_LAG;
}

static void lock(int descriptor, int operation) {
    while (flock(descriptor, operation) != 0 && errno == EINTR)
        continue;
}

/* Appends all of it or nothing. Sets errno if it returns false. */
static bool append(int descriptor, const bks_writer *bytes, off_t old_size) {
    if (!bks_file_may_reach((uint64_t)old_size + bytes->size))
        return false;
    for (size_t done = 0; done < bytes->size;) {
        ssize_t count = write(descriptor, bytes->data + done, bytes->size - done);
        if (count > 0) {
            done += (size_t)count;
        } else if (count == 0 || errno != EINTR) {
            int cause = errno;
            if (!done || ftruncate(descriptor, old_size) == 0)
                errno = cause;
            return false;
        }
    }
    return true;
}

static bks_status begin(const bks_perf_file *file, const char *path, bks_error *error) {
    struct stat status;
    if (fstat(file->descriptor, &status) != 0 ||
        (is_stale(&status) && ftruncate(file->descriptor, status.st_size = 0) != 0))
        return bks_fail_errno(error, errno, "cannot empty %s", path);
    if (status.st_size || !file->write_header)
        return BKS_OK;
    bks_writer header = {0};
    file->write_header(&header);
    int cause = header.failed ? ENOMEM : append(file->descriptor, &header, 0) ? 0 : errno;
    bks_writer_deinit(&header);
    return cause ? bks_fail_errno(error, cause, "cannot write %s", path) : BKS_OK;
}

static bks_status refuse(const char *path, bks_error *error) {
    return bks_fail(error, BKS_ERROR_PERMISSION,
                    "%s is not a plain file of this user with one name", path);
}

/* The folder is usually /tmp, where anybody may have planted something under our name. */
static bks_status adopt(bks_perf_file *file, const char *path, bks_error *error) {
    struct stat status;
    if (fstat(file->descriptor, &status) != 0 || !S_ISREG(status.st_mode) ||
        status.st_uid != geteuid() || status.st_nlink != 1)
        return refuse(path, error);
    file->device = status.st_dev;
    file->inode = status.st_ino;
    lock(file->descriptor, LOCK_EX);
    bks_status result = begin(file, path, error);
    lock(file->descriptor, LOCK_UN);
    if (result != BKS_OK || !file->write_header || file->marker)
        return result;
    void *marker = mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, file->descriptor, 0);
    if (marker == MAP_FAILED)
        return bks_fail_errno(error, errno, "cannot map %s as code", path);
    file->marker = marker;
    return BKS_OK;
}

/* A daemon closes every descriptor, and the number may since have gone to a file of its own. */
static bool holds_descriptor(const bks_perf_file *file) {
    struct stat status;
    return file->owner && fstat(file->descriptor, &status) == 0 && status.st_dev == file->device &&
           status.st_ino == file->inode;
}

/* A forked child lets go of its parent's file, and opens its own. */
static bks_status ensure_open(bks_perf_file *file, bks_error *error) {
    pid_t self = getpid();
    bool is_held = holds_descriptor(file);
    if (is_held && file->owner == self)
        return BKS_OK;
    if (is_held)
        close(file->descriptor);
    if (file->marker && file->owner != self) { /* perf would read the file once for each marker */
        munmap(file->marker, 1);
        file->marker = NULL;
    }
    file->owner = 0;

    char path[PATH_MAX + NAME_MAX];
    (void)snprintf(path, sizeof path, "%s/%s%d%s", file->folder, file->prefix, self, file->suffix);
    /* The folder is usually /tmp. Opening a FIFO there would wake whoever waits on it. */
    struct stat planted;
    if (lstat(path, &planted) == 0 && !S_ISREG(planted.st_mode) && !S_ISLNK(planted.st_mode))
        return refuse(path, error);
    int descriptor =
        open(path, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
             S_IRUSR | S_IWUSR);
    if (descriptor < 0 && errno == ELOOP)
        return bks_fail(error, BKS_ERROR_PERMISSION, "%s is a symbolic link", path);
    if (descriptor < 0)
        return bks_fail_errno(error, errno, "cannot create %s", path);
    file->descriptor = descriptor;
    bks_status status = adopt(file, path, error);
    if (status == BKS_OK)
        file->owner = self;
    else
        close(file->descriptor);
    return status;
}

static void close_on_unload(bks_unload_hook *hook) {
    bks_perf_file *file = (bks_perf_file *)hook;
    if (holds_descriptor(file))
        close(file->descriptor);
    if (file->marker)
        munmap(file->marker, 1);
    free(file->folder);
    bks_writer_deinit(&file->pending);
}

static bks_status open_in(bks_perf_file *file, const char *folder, bks_error *error) {
    if (file->folder)
        return ensure_open(file, error);
    file->folder = realpath(folder, NULL); /* a child may be forked after a chdir() */
    if (!file->folder)
        return bks_fail_errno(error, errno, "cannot use the folder %s", folder);
    bks_status status = ensure_open(file, error);
    if (status == BKS_OK) {
        bks_jits_on_unload(&file->hook, close_on_unload);
    } else {
        free(file->folder);
        file->folder = NULL;
    }
    return status;
}

bks_status bks_perf_file_open(bks_perf_file *file, const char *folder,
                              const bks_jit_options *options, void **state, bks_error *error) {
    user *made = malloc(sizeof *made);
    if (!made)
        return bks_fail_no_memory(error);
    *made = (user){file, options};
    bks_os_lock_writers();
    bks_status status = open_in(file, folder, error);
    bks_os_unlock_writers();
    if (status == BKS_OK)
        *state = made;
    else
        free(made);
    return status;
}

void bks_perf_file_close(void *state) { free(state); }

bks_status bks_perf_file_add(void *state, const bks_registry_region *record, void **slot,
                             bks_error *error) {
    const user *u = state;
    u->file->describe(u->options, record, &u->file->pending);
    if (!u->file->pending.failed)
        return BKS_OK;
    bks_perf_file_remove(state, record, slot);
    return bks_fail_no_memory(error);
}

/* Neither format can withdraw code. Something is pending only if a whole commit is being undone. */
void bks_perf_file_remove(void *state, const bks_registry_region *record, void **slot) {
    (void)record, (void)slot;
    bks_writer_deinit(&((user *)state)->file->pending);
}

static bks_status write_pending(bks_perf_file *file, bks_error *error) {
    lock(file->descriptor, LOCK_EX);
    off_t size = lseek(file->descriptor, 0, SEEK_END);
    if (file->place)
        file->place(&file->pending, (uint64_t)size);
    int cause = append(file->descriptor, &file->pending, size) ? 0 : errno;
    lock(file->descriptor, LOCK_UN);
    return cause ? bks_fail_errno(error, cause, "cannot write %s/%s%d%s", file->folder,
                                  file->prefix, file->owner, file->suffix)
                 : BKS_OK;
}

void bks_perf_file_finish(void *state) {
    const user *u = state;
    bks_error error;
    if (u->file->pending.size &&
        (ensure_open(u->file, &error) != BKS_OK || write_pending(u->file, &error) != BKS_OK))
        bks_diagnose(u->options, "%s", error.message);
    u->file->pending.size = 0;
    if (u->file->pending.capacity > WORTH_KEEPING)
        bks_writer_deinit(&u->file->pending);
}

/* The child's file starts with the regions that it inherits. */
void bks_perf_file_fork(void *state, bks_fork_phase phase) {
    if (phase != BKS_FORK_CHILD)
        return;
    const user *u = state;
    const bks_jit *jit = bks_pointer(bks_address(u->options) - offsetof(bks_jit, options));
    for (const bks_entry *entry = jit->entries; entry; entry = entry->next) {
        if (!(entry->suppressed & u->file->flag) &&
            bks_perf_file_add(state, &entry->record, NULL, NULL) != BKS_OK)
            bks_diagnose(u->options, "out of memory: perf will not know all of the child's code");
        if (!entry->next || u->file->pending.size > WORTH_KEEPING)
            bks_perf_file_finish(state);
    }
}
