/* Raw system calls, because libc's are cancellation points. */
#include "os/linux/mapped_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Also passes the character that ends the number. */
static uint64_t take_number(char **text, unsigned base) {
    static const char digits[] = "0123456789abcdef";
    uint64_t value = 0;
    for (const char *digit = memchr(digits, **text, base); digit;
         digit = memchr(digits, **text, base)) {
        value = value * base + (uint64_t)(digit - digits);
        ++*text;
    }
    *text += **text != 0;
    return value;
}

/* A line is "start-end permissions offset device inode path". */
static bool take_line(char *line, uint64_t start, uint64_t end, bks_mapped_file *file) {
    static const char deleted[] = " (deleted)";
    enum { FIELDS_BEFORE_INODE = 3 };
    uint64_t low = take_number(&line, 16);
    uint64_t high = take_number(&line, 16);
    if (high <= start || low >= end)
        return false;
    for (unsigned passed = 0; *line && passed < FIELDS_BEFORE_INODE; line++)
        passed += *line == ' ';
    file->inode = take_number(&line, 10);
    char *path = strchr(line, '/');
    if (!path)
        return false;
    size_t length = strlen(path), suffix = sizeof deleted - 1;
    file->is_deleted = length > suffix && !memcmp(path + length - suffix, deleted, suffix);
    if (file->is_deleted)
        path[length - suffix] = 0;
    file->path = path;
    return true;
}

static bool search_lines(long maps, uint64_t start, uint64_t end, bks_mapped_file *file) {
    for (size_t held = 0;;) {
        long count = syscall(SYS_read, maps, file->text + held, sizeof file->text - held);
        if (count < 0 && errno == EINTR)
            continue;
        if (count <= 0)
            return false;
        held += (size_t)count;
        char *line = file->text;
        for (char *stop = memchr(line, '\n', held); stop; stop = memchr(line, '\n', held)) {
            *stop = 0;
            if (take_line(line, start, end, file))
                return true;
            held -= (size_t)(stop + 1 - line);
            line = stop + 1;
        }
        memmove(file->text, line, held);
    }
}

bool bks_find_mapped_file(uint64_t start, uint64_t end, bks_mapped_file *file) {
    /* /proc/self is empty once the main thread has exited. */
    long maps = syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
    if (maps < 0)
        return false;
    bool is_found = search_lines(maps, start, end, file);
    (void)syscall(SYS_close, maps);
    return is_found;
}
