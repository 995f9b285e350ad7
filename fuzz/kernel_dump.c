/* A kernel dump in any format, and after it perhaps "vmlinux" and QEMU's "registers".
 *
 * Covers: adapters/kernel/code/?*.c adapters/kernel/cpu/?*.c adapters/kernel/dump/?*.c
 * adapters/kernel/memory/?*.c adapters/kernel/symbols/?*.c adapters/kernel/target/?*.c
 * adapters/kernel/tasks/?*.c adapters/kernel/story/[isw]*.c */
#include <backstair/kernel.h>
#include <backstair/unwind.h>
#include <stdlib.h>

#include "containers/checks.h"

static void check_boundaries(bks_target *target, const bks_thread *task) {
    enum { MAX_FRAMES = 32 };
    bks_cursor cursor;
    bks_cursor_init_thread(&cursor, target, task, 0);
    for (int i = 0; i < MAX_FRAMES && bks_cursor_step(&cursor) == BKS_OK; i++) {
        bks_interruption cause = {.size = sizeof cause};
        if (bks_cursor_interruption(&cursor, &cause) == BKS_OK)
            FUZZ_CHECK(!bks_cursor_at_return_address(&cursor) &&
                       (cause.kind || !cause.has_fault_address));
    }
}

static void check_system(bks_target *target) {
    bks_system system = {.size = sizeof system};
    FUZZ_CHECK(bks_target_system(target, &system) == BKS_OK && *system.release);
    FUZZ_CHECK(!system.panic || strlen(system.panic) < 1 << 18);
    bks_log_record record = {.size = sizeof record};
    FUZZ_CHECK(bks_target_log(target, 0, &record, NULL) != BKS_OK || record.text);
}

/* Each task is listed once. */
static void check_tasks(bks_target *target) {
    enum { MAX_TASKS = 64, LONGEST_NAME = 15 };
    uint64_t handles[MAX_TASKS];
    bks_thread task = {.size = sizeof task};
    for (size_t i = 0; i < MAX_TASKS && bks_target_thread(target, i, &task) == BKS_OK; i++) {
        FUZZ_CHECK(strlen(task.name) <= LONGEST_NAME && *task.state);
        FUZZ_CHECK(!task.deadlock_count || (task.deadlock[0] == task.id && task.lock_owner_name));
        check_boundaries(target, &task);
        handles[i] = task.handle;
        for (size_t j = 0; j < i; j++)
            FUZZ_CHECK(handles[j] != task.handle);
    }
}

void fuzz_one(bks_span input) {
    (void)sandbox_enter(input);
    bks_span file;
    char *registers = NULL;
    if (sandbox_find("registers", &file) && file.size)
        registers = strndup((const char *)file.data, file.size);
    const bks_kernel_options options = {
        .size = sizeof options,
        .vmlinux = sandbox_find("vmlinux", &file) ? SANDBOX_FOLDER "/vmlinux" : NULL,
        .registers = registers};
    bks_target *target;
    bks_error error = {0};
    if (check_outcome(bks_target_open_kernel(SANDBOX_INPUT, &options, &target, &error), &error)) {
        check_tasks(target);
        check_system(target);
        (void)check_target(target);
        if (check_outcome(bks_target_refresh(target, &error), &error))
            check_tasks(target);
        bks_target_destroy(target);
    }
    free(registers);
    sandbox_leave();
}
