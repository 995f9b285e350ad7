#include "scope.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cli.h"
#include "detour.h"
#include "machine.h"
#include "tracee.h"

bool scope_holds(const scope *self, uint64_t address) {
    BKS_FOR_EACH (const scope_range, range, self->ranges)
        if (range->start <= address && address < range->end)
            return true;
    return !self->only;
}

static void add_range(scope *self, scope_range range) {
    *(scope_range *)cli_append(&self->ranges, sizeof range) = range;
}

static uint64_t page_end(uint64_t start, uint64_t size) {
    return bks_align_up(start + size, (uint64_t)getpagesize());
}

bool scope_forget(scope *self, uint64_t start, uint64_t size) {
    uint64_t end = page_end(start, size);
    bool changed = false;
    for (size_t i = BKS_ITEM_COUNT(self->ranges, scope_range); i-- > 0;) {
        scope_range *all = BKS_ITEMS(self->ranges, scope_range);
        const scope_range range = all[i];
        if (range.end <= start || end <= range.start)
            continue;
        changed = true;
        all[i] = all[BKS_ITEM_COUNT(self->ranges, scope_range) - 1];
        self->ranges.size -= sizeof range;
        if (range.start < start)
            add_range(self, (scope_range){range.start, start, range.protection});
        if (end < range.end)
            add_range(self, (scope_range){end, range.end, range.protection});
    }
    return changed;
}

bool scope_move(scope *self, uint64_t from, uint64_t vacated, uint64_t to, uint64_t size) {
    int protection = 0;
    BKS_FOR_EACH (const scope_range, range, self->ranges)
        if (range->start <= from && from < range->end)
            protection = range->protection;
    if (vacated)
        (void)scope_forget(self, from, vacated);
    (void)scope_forget(self, to, size);
    if (protection)
        add_range(self, (scope_range){to, page_end(to, size), protection});
    return protection != 0;
}

/* A module goes by its path, its file name, or that name up to a dot. */
static bool belongs(const scope *self, const char *path) {
    if (!strcmp(self->only, "jit"))
        return !*path || bks_starts_with(path, "/dev/zero") || bks_starts_with(path, "/memfd:") ||
               bks_starts_with(path, "[anon") || bks_starts_with(path, "[heap]");
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    size_t length = strlen(self->only);
    return !strcmp(path, self->only) ||
           (bks_starts_with(name, self->only) && (!name[length] || name[length] == '.'));
}

static uint64_t find_syscall(pid_t thread, scope_range range) {
    uint8_t code[4096];
    size_t step = machine.syscall_size == 4 ? 4 : 1;
    for (uint64_t at = range.start; at < range.end; at += sizeof code) {
        size_t size = tracee_read(thread, at, code, sizeof code);
        for (size_t i = 0; i + machine.syscall_size <= size; i += step)
            if (!memcmp(code + i, machine.syscall, machine.syscall_size))
                return at + i;
    }
    return 0;
}

/* A line is "start-end rwxp offset device inode path". */
static bool parse_line(char *line, scope_range *range, const char **path) {
    char *at = line;
    range->start = strtoull(at, &at, 16);
    range->end = *at ? strtoull(at + 1, &at, 16) : 0;
    if (strlen(at) < sizeof " rwx")
        return false;
    range->protection = (at[1] == 'r' ? PROT_READ : 0) | (at[2] == 'w' ? PROT_WRITE : 0) |
                        (at[3] == 'x' ? PROT_EXEC : 0);
    for (int field = 0; field < 4; field++) {
        at += strspn(at, " ");
        at += strcspn(at, " \n");
    }
    at += strspn(at, " ");
    at[strcspn(at, "\n")] = 0;
    *path = at;
    return true;
}

bool scope_scan(scope *self, pid_t thread) {
    FILE *maps = self->only || !self->syscall ? tracee_open(thread, "maps") : NULL;
    if (!maps)
        return false;
    bool added = false;
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, maps) > 0) {
        scope_range range;
        const char *path;
        if (!parse_line(line, &range, &path) || !(range.protection & PROT_EXEC))
            continue;
        if (self->only && belongs(self, path)) {
            (void)scope_forget(self, range.start, range.end - range.start);
            add_range(self, range);
            added = self->was_found = true;
        } else if (!self->syscall && !strcmp(path, "[vdso]")) { /* which is never unmapped */
            self->syscall = find_syscall(thread, range);
        }
    }
    free(line);
    (void)fclose(maps);
    return added;
}

bool scope_protect(const scope *self, pid_t thread, bool executable) {
    BKS_FOR_EACH (const scope_range, range, self->ranges) {
        int protection = executable ? range->protection : range->protection & ~PROT_EXEC;
        const uint64_t arguments[CALL_ARGUMENTS] = {
            range->start, range->end - range->start,
            (uint64_t)(executable ? protection : protection | PROT_READ)};
        if (!detour_syscall(thread, self->syscall, SYS_mprotect, arguments, NULL))
            return false;
    }
    return true;
}
