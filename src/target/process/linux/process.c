#include "target/process/linux/process.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "locate/options.h"
#include "os/cancel.h"
#include "os/self.h"

/* An execve() leaves the old file with the old memory. */
static int open_memory(bks_process *process) {
    char name[32];
    (void)snprintf(name, sizeof name, "task/%d/mem", process->reader);
    if (process->memory >= 0)
        close(process->memory);
    process->memory = openat(process->folder, name, O_RDONLY | O_CLOEXEC);
    return process->memory < 0 ? errno : 0;
}

static int try_thread(bks_process *process, pid_t thread) {
    process->reader = thread;
    int number = bks_proc_read_mappings(process);
    if (!number)
        number = open_memory(process);
    /* The files of a thread that is exiting pass to root. */
    if (number == ENOENT ||
        (number == EACCES && thread != process->id && bks_proc_read_mappings(process) != EACCES))
        return ESRCH;
    return number;
}

/* The first thread may have exited, and the others may come and go. */
static int find_living_thread(bks_process *process) {
    enum { ATTEMPTS = 100 };
    int number = try_thread(process, process->id);
    for (int i = 0; number == ESRCH && i < ATTEMPTS && bks_proc_count_threads(process) > 1; i++) {
        bks_writer ids = {0};
        int listing = bks_proc_list_threads(process, &ids);
        for (size_t k = 0; number == ESRCH && k < BKS_ITEM_COUNT(ids, pid_t); k++)
            number = try_thread(process, BKS_ITEMS(ids, pid_t)[k]);
        bks_writer_deinit(&ids);
        if (listing)
            return listing;
    }
    return number;
}

/* Any other failure to read a file of /proc shows again, with its cause, when the process is read.
 */
static bool is_our_shortage(int number) {
    return number == ENOMEM || number == EMFILE || number == ENFILE;
}

static bks_status set_mappings(bks_process *process, uint32_t flags, bks_error *error) {
    const bks_process_map map = {.flags = flags,
                                 .auxv = process->auxv.data,
                                 .auxv_size = process->auxv.size,
                                 .pid = process->own_id,
                                 .live_id = (uint64_t)process->reader,
                                 .pointer_auth_mask = process->pointer_auth_mask};
    process->reads_now = true;
    bks_status status = bks_userspace_set_mappings(&process->space, map, error);
    process->reads_now = false;
    return status;
}

static bks_status read_layout(bks_process *process, bks_error *error) {
    int number = find_living_thread(process);
    if (number)
        return bks_process_explain(process, process->id, number, error);
    number = bks_proc_read(process, &process->auxv, "task/%d/auxv", process->reader);
    if (is_our_shortage(number))
        return bks_process_explain(process, process->id, number, error);
    return set_mappings(process, 0, error);
}

static bks_status copy_while_stopped(bks_process *process, bks_error *error) {
    int number = bks_proc_read_mappings(process);
    if (number)
        return bks_process_explain(process, process->id, number, error);
    BKS_TRY(set_mappings(process, BKS_MAP_SAME_IMAGES, error));
    if (bks_process_copy_registry(process) != BKS_OK || bks_process_copy_stacks(process) != BKS_OK)
        return bks_fail_no_memory(error);
    bks_process_check_unstopped(process);
    return BKS_OK;
}

static void forget_snapshot(bks_process *process) {
    bks_process_forget_unstopped(process);
    process->space.threads.size = 0;
    process->stacks.list.size = 0;
    bks_extents_deinit(&process->outer_stacks);
    bks_map_deinit(&process->pages, free);
}

static bks_status take_snapshot(bks_process *process, bks_error *error) {
    /* A record that the first pass copied may have been unfinished; the second makes it final. */
    for (int pass = 0; pass < 2; pass++)
        if (bks_process_copy_registry(process) != BKS_OK)
            return bks_fail_no_memory(error);
    bks_process_prepare_stacks(process);
    bks_status status = bks_process_stop_for(process, copy_while_stopped, error);
    if (status != BKS_OK)
        forget_snapshot(process);
    return status;
}

static bks_status refresh_once(bks_process *process, bks_error *error) {
    forget_snapshot(process);
    BKS_TRY(read_layout(process, error));
    return process->takes_snapshots ? take_snapshot(process, error) : BKS_OK;
}

/* An execve() looks like an exit for a moment, and another tracer may be as brief as we are. */
static bks_status refresh(void *context, bks_error *error) {
    enum { ATTEMPTS = 20, PAUSE_MICROSECONDS = 1000 };
    bks_error cause;
    int cancel_state = bks_os_hold_cancel();
    bks_status status = refresh_once(context, &cause);
    for (unsigned i = 1; i < ATTEMPTS && bks_proc_count_threads(context) &&
                         (status == BKS_ERROR_NOT_FOUND || status == BKS_ERROR_PERMISSION);
         i++) {
        (void)usleep(i * PAUSE_MICROSECONDS);
        status = refresh_once(context, &cause);
    }
    bks_os_allow_cancel(cancel_state);
    if (status != BKS_OK && error)
        *error = cause;
    return status;
}

/* A table can lead to another stack in ways that the copying did not foresee. */
static bks_status check_return(void *context, bks_return *frame) {
    bks_process *process = context;
    const bks_writer *threads = &process->space.threads;
    if (!frame->slot || frame->thread - 1 >= BKS_ITEM_COUNT(*threads, bks_user_thread) ||
        bks_process_was_copied(process, frame->slot))
        return BKS_OK;
    bks_userspace_warn(&process->space,
                       "the trace of thread %" PRIu64 " leads to a stack that was read after the "
                       "process had resumed, so its outer frames may be stale",
                       BKS_ITEMS(*threads, bks_user_thread)[frame->thread - 1].thread.id);
    return BKS_OK;
}

static void destroy(void *context) {
    bks_process *process = context;
    forget_snapshot(process);
    bks_extents_deinit(&process->stacks);
    bks_registry_copy_deinit(&process->registry);
    bks_map_deinit(&process->transferring, NULL);
    bks_map_deinit(&process->needed_stops, free);
    bks_writer_deinit(&process->maps_text);
    bks_writer_deinit(&process->auxv);
    bks_userspace_deinit(&process->space);
    int cancel_state = bks_os_hold_cancel();
    if (process->folder >= 0)
        close(process->folder);
    if (process->memory >= 0)
        close(process->memory);
    bks_os_allow_cancel(cancel_state);
    free(process);
}

static bks_status open_folder(bks_process *process, uint64_t id, bks_error *error) {
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%" PRIu64, id);
    if (process->folder >= 0)
        close(process->folder);
    process->folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    process->id = (pid_t)id;
    if (process->folder >= 0)
        return BKS_OK;
    if (errno != ENOENT)
        return bks_fail_errno(error, errno, "%s", path);
    if (access("/proc/self", F_OK) != 0)
        return bks_fail(
            error, BKS_ERROR_NOT_FOUND,
            "cannot inspect process %" PRIu64 " without this pid namespace's /proc; mount it", id);
    return bks_fail(error, BKS_ERROR_NOT_FOUND,
                    "no such process: %" PRIu64 "; check the pid, and that it is the one seen from "
                    "here rather than from inside a container",
                    id);
}

/* A thread's ID stands for its process. */
static bks_status find_process(bks_process *process, uint64_t id, bks_error *error) {
    BKS_TRY(open_folder(process, id, error));
    bks_writer status = {0};
    int number = bks_proc_read(process, &status, "status");
    long leader = bks_proc_field(&status, "\nTgid:");
    process->own_id = (uint64_t)leader;
    /* This line has its ID in each namespace, from ours inward. */
    char *ids = status.size ? strstr((char *)status.data, "\nNStgid:") : NULL;
    for (ids = ids ? strchr(ids, '\t') : NULL; ids && *ids == '\t';)
        process->own_id = strtoull(ids + 1, &ids, 10);
    bks_writer_deinit(&status);
    if (is_our_shortage(number))
        return bks_process_explain(process, process->id, number, error);
    if (leader > 0 && leader != process->id)
        BKS_TRY(open_folder(process, (uint64_t)leader, error));
    if (process->takes_snapshots && process->id == getpid())
        return bks_fail(error, BKS_ERROR_ARGUMENT,
                        "a process cannot stop itself; use bks_target_self()");
    return BKS_OK;
}

bks_status bks_target_open_process(uint64_t pid, const bks_open_options *options,
                                   bks_target **target, bks_error *error) {
    if (!target)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the target must not be NULL");
    bks_open_options ours;
    BKS_TRY(bks_open_options_import(&ours, options, error));
    bks_process *process = malloc(sizeof *process);
    if (!process)
        return bks_fail_no_memory(error);
    *process = (bks_process){.space.arch = BKS_HOST_ARCH,
                             .folder = -1,
                             .memory = -1,
                             .takes_snapshots = !(ours.flags & BKS_OPEN_NO_STOP),
                             .wants_stacks_only = ours.flags & BKS_OPEN_STACKS_ONLY,
                             .may_disturb = !(ours.flags & BKS_OPEN_NO_DISTURB)};
    const bks_accessors accessors = {.kind = "process",
                                     .read = bks_process_read,
                                     .fix_return = process->takes_snapshots ? check_return : NULL,
                                     .refresh = refresh,
                                     .destroy = destroy};
    BKS_TRY(bks_userspace_make_target(&process->space, accessors, options, error));
    int cancel_state = bks_os_hold_cancel();
    bks_status status = find_process(process, pid, error);
    bks_os_allow_cancel(cancel_state);
    if (status == BKS_OK)
        status = refresh(process, error);
    if (status == BKS_OK)
        *target = process->space.target;
    else
        bks_target_destroy(process->space.target);
    return status;
}
