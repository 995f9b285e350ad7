/* Changes a perf map between refreshes of a process, and prints the name at an address and how
 * often the file was read. Usage: perf_rereader PID FOLDER MAP ADDRESS */
#include <backstair/open.h>
#include <backstair/symbol.h>
#include <unistd.h>

#include "os/file.h"
#include "support/relay.h"

static int reads;

/* NOLINTBEGIN(readability-identifier-naming): for ld --wrap */
bks_status __real_bks_os_copy_file(const char *, uint64_t, bks_span *, bks_error *);
bks_status __wrap_bks_os_copy_file(const char *path, uint64_t largest, bks_span *bytes,
                                   bks_error *error) {
    bks_status status = __real_bks_os_copy_file(path, largest, bytes, error);
    reads += status == BKS_OK;
    return status;
}
/* NOLINTEND(readability-identifier-naming) */

static void write_map(const char *path, const char *address, const char *name) {
    FILE *file = fopen(path, "w");
    if (!file || fprintf(file, "%s 8 %s\n", address, name) < 0 || fclose(file))
        exit(1);
    while (bks_os_file_version(path) == BKS_FILE_UNCERTAIN)
        (void)usleep(1000);
}

static void look(bks_target *target, const char *address, const char *step) {
    bks_symbolizer *symbolizer;
    const bks_symbol *symbol;
    reads = 0;
    MUST(bks_target_refresh(target, &error));
    MUST(bks_symbolizer_create(target, NULL, &symbolizer, &error));
    if (bks_symbolizer_find(symbolizer, strtoull(address, NULL, 16), &symbol) != BKS_OK)
        exit(1);
    printf("%s %s %d\n", step, symbol->function ? symbol->function : "none", reads);
    bks_symbolizer_destroy(symbolizer);
}

int main(int count, char **arguments) {
    if (count != 5)
        return 2;
    const char *folder = arguments[2], *path = arguments[3], *address = arguments[4];
    const bks_open_options options = {.size = sizeof options, .search = &folder, .search_count = 1};
    bks_target *target;
    MUST(bks_target_open_process(strtoull(arguments[1], NULL, 10), &options, &target, &error));
    look(target, address, "absent");
    write_map(path, address, "first");
    look(target, address, "written");
    look(target, address, "unchanged");
    write_map(path, address, "other");
    look(target, address, "rewritten");
    (void)unlink(path);
    look(target, address, "removed");
    bks_target_destroy(target);
    return 0;
}
