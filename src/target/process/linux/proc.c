/* The files of /proc/ID. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "target/process/linux/process.h"

static int read_all(int file, bks_writer *text) {
    for (;;) {
        uint8_t block[BKS_SMALL_PAGE];
        ssize_t size = read(file, block, sizeof block);
        if (size < 0 && errno != EINTR)
            return errno;
        if (size > 0)
            bks_write_bytes(text, block, (size_t)size);
        if (size == 0) {
            bks_write_u8(text, 0);
            return text->failed ? ENOMEM : 0;
        }
    }
}

int bks_proc_read(const bks_process *process, bks_writer *text, const char *format, ...) {
    char name[64];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    text->size = 0;
    text->failed = false;
    int file = openat(process->folder, name, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return errno;
    int result = read_all(file, text);
    close(file);
    if (result)
        text->size = 0;
    return result;
}

long bks_proc_field(const bks_writer *status, const char *label) {
    const char *found = status->size ? strstr((const char *)status->data, label) : NULL;
    return found ? strtol(found + strlen(label), NULL, 10) : -1;
}

int bks_proc_list_threads(const bks_process *process, bks_writer *ids) {
    int file = openat(process->folder, "task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (file < 0)
        return errno;
    DIR *folder = fdopendir(file);
    if (!folder) {
        close(file);
        return ENOMEM;
    }
    for (const struct dirent *entry; (entry = readdir(folder));) {
        pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);
        if (id > 0)
            bks_write_bytes(ids, &id, sizeof id);
    }
    closedir(folder);
    return ids->failed ? ENOMEM : 0;
}

size_t bks_proc_count_threads(const bks_process *process) {
    enum { OWN_LINKS = 2 };
    struct stat info;
    return fstatat(process->folder, "task", &info, 0) == 0 ? info.st_nlink - OWN_LINKS : 0;
}

/* "ID (NAME) STATE ...", where the name may hold anything. Only numbers follow the state. */
char bks_proc_thread_state(const bks_process *process, pid_t id, char name[16]) {
    char text[128];
    (void)snprintf(text, sizeof text, "task/%d/stat", id);
    int file = openat(process->folder, text, O_RDONLY | O_CLOEXEC);
    ssize_t size = file < 0 ? -1 : read(file, text, sizeof text - 1);
    bool is_gone = size < 0 && (errno == ENOENT || errno == ESRCH);
    if (file >= 0)
        close(file);
    text[size < 0 ? 0 : size] = 0;
    const char *left = strchr(text, '(');
    const char *right = strrchr(text, ')');
    if (!left || !right || !right[1])
        return is_gone ? 'X' : '?';
    if (name)
        (void)snprintf(name, 16, "%.*s", (int)(right - left - 1), left + 1);
    return right[2];
}

/* Reads a number and steps over the character that ends it. strtoull() would double the time that
 * the list takes, and the process is stopped meanwhile. */
static uint64_t take_number(char **text, unsigned base) {
    uint64_t value = 0;
    char *at = *text;
    for (; (*at >= '0' && *at <= '9') || (*at >= 'a' && *at <= 'f'); at++)
        value = value * base + (unsigned)(*at <= '9' ? *at - '0' : *at - 'a' + 10);
    *text = at + (*at != 0);
    return value;
}

/* "START-END rwxp OFFSET MAJOR:MINOR INODE   PATH" */
static bool parse_mapping(char *line, bks_mapping *mapping) {
    enum { PERMISSIONS = 5 };
    mapping->start = take_number(&line, 16);
    mapping->end = take_number(&line, 16);
    if (strnlen(line, PERMISSIONS) < PERMISSIONS)
        return false;
    mapping->flags = (line[2] == 'x' ? BKS_MAPPING_CODE : BKS_MAPPING_NOT_CODE) |
                     (line[3] == 's' ? BKS_MAPPING_SHARED : 0U) |
                     (!strncmp(line, "---", 3) ? BKS_MAPPING_NO_ACCESS : 0U);
    line += PERMISSIONS;
    mapping->offset = take_number(&line, 16);
    (void)take_number(&line, 16);
    (void)take_number(&line, 16);
    mapping->inode = take_number(&line, 10);
    mapping->path = line + strspn(line, " ");
    for (char *newline = line; (newline = strstr(newline, "\\012"));) {
        *newline = '\n';
        memmove(newline + 1, newline + 4, strlen(newline + 4) + 1);
    }
    return true;
}

int bks_proc_read_mappings(bks_process *process) {
    bks_userspace *space = &process->space;
    space->mappings.size = 0;
    space->mappings.failed = false;
    int result = bks_proc_read(process, &process->maps_text, "task/%d/maps", process->reader);
    if (result)
        return result;
    char *line = (char *)process->maps_text.data;
    for (char *end; (end = strchr(line, '\n')); line = end + 1) {
        *end = 0;
        bks_mapping mapping = {0};
        if (!parse_mapping(line, &mapping))
            continue;
        if (!strcmp(mapping.path, "[stack]"))
            space->main_stack = mapping.start;
        bks_write_bytes(&space->mappings, &mapping, sizeof mapping);
    }
    return space->mappings.failed ? ENOMEM : space->mappings.size ? 0 : ESRCH;
}
