#include "open.h"

#include <string.h>

#include "host.h"
#include "json.h"
#include "parts.h"

#define DECLARE(name) extern const input_kind name;
#define LIST(name) &(name),
EACH_INPUT(DECLARE)
static const input_kind *const kinds[] = {EACH_INPUT(LIST) NULL};

static const char *executable, *sysroot;
static cli_list search;

static const cli_option common_options[] = {
    {"--exe", "FILE", "the program, where the dump does not name it", cli_store_text, &executable},
    {"--search", "DIR", "a folder of binaries, debug files and PDBs; may be repeated",
     cli_store_list, &search},
    {"--sysroot", "DIR", "put this before the paths that the dump names", cli_store_text, &sysroot},
    {0}};

const cli_option *open_options_at(size_t index) {
    static const cli_option none[] = {{0}};
    if (index == 0)
        return common_options;
    const input_kind *kind = kinds[index - 1];
    return !kind ? NULL : kind->options ? kind->options : none;
}

bks_open_options open_settings(void) {
    return (bks_open_options){.size = sizeof(bks_open_options),
                              .executable = executable,
                              .sysroot = sysroot,
                              .search = CLI_ITEMS(search),
                              .search_count = CLI_COUNT(search)};
}

bool open_is_pid(const char *operand) {
    return *operand && !operand[strspn(operand, "0123456789")];
}

int open_peek(const char *path, input_file *file) {
    const char *reason;
    FILE *stream = host_open_file(path, &reason);
    *file = (input_file){.path = path};
    if (!stream)
        return cli_fail("%s: %s", path, reason);
    file->head_size = fread(file->head, 1, sizeof file->head, stream);
    fclose(stream);
    return file->head_size ? EXIT_DONE : cli_fail("%s: the file is empty", path);
}

static bks_status refuse(bks_error *error, const char *operand, const char *reason) {
    snprintf(error->message, sizeof error->message, "%s: %s", operand, reason);
    return error->status = BKS_ERROR_UNSUPPORTED;
}

static bks_status open_process(const char *operand, unsigned flags, bks_target **target,
                               bks_error *error) {
    bks_open_options options = open_settings();
    options.flags |= flags;
    uint64_t pid;
    if (!cli_parse_number(operand, &pid))
        return refuse(error, operand, "no such process");
    return bks_target_open_process(pid, &options, target, error);
}

static bks_status open_dump(const input_file *file, unsigned flags, bks_target **target,
                            bks_error *error) {
    bks_open_options options = open_settings();
    options.flags |= flags;
    for (const input_kind *const *kind = kinds; *kind; kind++)
        if ((*kind)->claims(file))
            return (*kind)->open(file, &options, target, error);
    if (memcmp(file->head, "\177ELF", 4) == 0)
        return bks_target_open_core(file->path, &options, target, error);
    if (memcmp(file->head, "MDMP", 4) == 0)
        return bks_target_open_minidump(file->path, &options, target, error);
    return refuse(error, file->path, "not a core, minidump or kernel dump that this build reads");
}

/* A mistyped folder would look like one that lacks the files. */
static void check_folder(const char *option, const char *path) {
    if (path && *path && !host_is_folder(path))
        cli_warn("%s %s: there is no such folder", option, path);
}

/* An ignored filter would pass every thread off as a match. */
static int check_options(const char *operand, const char *target_kind) {
    for (const input_kind *const *kind = kinds; *kind; kind++) {
        const char *name = cli_first_given((*kind)->options);
        if (name && strcmp(target_kind, (*kind)->target_kind) != 0)
            return cli_usage_error("%s is for %s dumps, and %s is a %s", name, (*kind)->target_kind,
                                   operand, target_kind);
    }
    return EXIT_DONE;
}

int open_target(const char *operand, unsigned flags, bks_target **target) {
    check_folder("--sysroot", sysroot);
    for (size_t i = 0; i < CLI_COUNT(search); i++)
        check_folder("--search", CLI_ITEMS(search)[i]);
    bks_error error = {0};
    bks_status status;
    if (open_is_pid(operand)) {
        if (check_options(operand, "process") != EXIT_DONE)
            return EXIT_USAGE;
        status = open_process(operand, flags, target, &error);
    } else {
        input_file file;
        if (open_peek(operand, &file) != EXIT_DONE)
            return EXIT_BAD_INPUT;
        status = open_dump(&file, flags, target, &error);
    }
    if (status != BKS_OK)
        return cli_fail("%s", error.message);
    int result = check_options(operand, bks_target_kind(*target));
    if (result != EXIT_DONE) {
        bks_target_destroy(*target);
        *target = NULL;
    }
    return result;
}

void open_describe_json(const bks_target *target) {
    json_begin_object("target");
    json_string("kind", bks_target_kind(target));
    json_string("arch", bks_arch_name(bks_target_arch(target)));
    json_end_object();
}

void open_print_warnings(bks_target *target) {
    const char *warning;
    for (size_t i = 0; (warning = bks_target_warning(target, i)); i++)
        cli_warn("%s", warning);
}
