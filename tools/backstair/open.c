#include "open.h"

#include <string.h>

#include "host.h"
#include "json.h"
#include "kernel_options.h"
#include "store/servers.h"
#include "story.h"
#include "warnings.h"

cli_list open_search;
const char *open_sysroot;
static const char *executable;
static bks_target *opened;
static bks_target *kernel; /* the owner of the target, if that is a process within it */

const cli_option open_options[] = {
    {"--exe", "FILE", "the program, where the dump does not name it", cli_store_text, &executable},
    {"--search", "DIR", "a folder of binaries, debug files and PDBs; may be repeated",
     cli_store_list, &open_search},
    {"--sysroot", "DIR", "put this before the paths that the dump names", cli_store_text,
     &open_sysroot},
    {"--symbol-server", "URL", "download Windows images and PDBs from here; may be repeated",
     servers_store_url, &servers},
    {"--symbol-cache", "DIR", "keep those downloads here", cli_store_text, &servers_cache},
    {0}};

bks_open_options open_settings(void) {
    return (bks_open_options){.size = sizeof(bks_open_options),
                              .executable = executable,
                              .sysroot = open_sysroot,
                              .search = CLI_ITEMS(open_search),
                              .search_count = CLI_COUNT(open_search),
                              .fetch = CLI_COUNT(servers) ? servers_fetch : NULL,
                              .fetch_context = &opened};
}

bool open_is_pid(const char *operand) {
    return *operand && !operand[strspn(operand, "0123456789")];
}

static bks_status open_operand(const char *operand, unsigned flags, bks_target **target,
                               bks_error *error) {
    bks_open_options options = open_settings();
    options.flags = flags;
    if (!open_is_pid(operand))
        return kernel_options_open(operand, options, target, error);
    uint64_t pid;
    if (!cli_parse_number(operand, &pid))
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "%s: no such process", operand);
    return bks_target_open_process(pid, &options, target, error);
}

/* A mistyped folder would look like one that lacks the files. */
static void check_folder(const char *option, const char *path) {
    if (path && *path && !host_is_folder(path))
        cli_warn("%s %s: there is no such folder", option, path);
}

void open_check_folders(void) {
    check_folder("--sysroot", open_sysroot);
    for (size_t i = 0; i < CLI_COUNT(open_search); i++)
        check_folder("--search", CLI_ITEMS(open_search)[i]);
}

/* An ignored filter would pass every thread off as a match. */
static int check_options(const char *operand, const char *target_kind) {
    const char *name = kernel_process.given ? "--pid" : cli_first_given(kernel_options);
    if (name && strcmp(target_kind, "kernel") != 0)
        return cli_usage_error("%s is for kernel dumps, and %s is a %s", name, operand,
                               target_kind);
    return EXIT_DONE;
}

/* The filter has left only the task that was asked for. */
static int enter_process(const char *operand, bks_target **target) {
    bks_thread task = {.size = sizeof task};
    bks_target *process;
    bks_error error;
    if (bks_target_thread(*target, 0, &task) != BKS_OK)
        return cli_fail("%s: no task has the pid %" PRIu64, operand, kernel_process.value);
    if (bks_target_find_process(*target, task.handle, &process, &task, &error) != BKS_OK)
        return cli_fail("%s: %s", operand, error.message);
    kernel = *target;
    *target = process;
    return EXIT_DONE;
}

int open_target_or_fail(const char *operand, unsigned flags, const bks_error *if_no_dump,
                        bks_target **target) {
    open_check_folders();
    if (open_is_pid(operand) && check_options(operand, "process") != EXIT_DONE)
        return EXIT_USAGE;
    int result = servers_prepare();
    if (result != EXIT_DONE)
        return result;
    bks_error error = {0};
    bks_status status = open_operand(operand, flags, target, &error);
    if (status == BKS_ERROR_NOT_FOUND && if_no_dump)
        error = *if_no_dump;
    if (status != BKS_OK)
        return cli_fail("%s", error.message);
    opened = *target;
    result = check_options(operand, bks_target_kind(*target));
    if (result == EXIT_DONE && kernel_process.given)
        result = enter_process(operand, target);
    if (result != EXIT_DONE) {
        bks_target_destroy(*target);
        *target = NULL;
    }
    return result;
}

int open_target(const char *operand, unsigned flags, bks_target **target) {
    return open_target_or_fail(operand, flags, NULL, target);
}

void open_describe_json(bks_target *target) {
    json_begin_object("target");
    json_string("kind", bks_target_kind(target));
    json_string("arch", bks_arch_name(bks_target_arch(target)));
    story_print_system_json(target);
    json_end_object();
}

void open_warn_if_kernel(bks_target *target) {
    if (strcmp(bks_target_kind(target), "kernel") == 0)
        cli_warn("this is a kernel, whose processes are not searched; choose one with --pid");
}

void open_print_warnings(bks_target *target) {
    if (kernel)
        warnings_print(kernel, NULL);
    warnings_print(target, NULL);
}

void open_close(bks_target *target) { bks_target_destroy(kernel ? kernel : target); }
