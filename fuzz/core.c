/* A core, and after it the files that it names.
 *
 * Covers: src/target/core/?*.c src/space/sources/elf/?*.c src/space/sources/gdb_list.c */
#include <backstair/open.h>

#include "containers/checks.h"

void fuzz_one(bks_span input) {
    (void)sandbox_enter(input);
    const bks_open_options options = {.size = sizeof options,
                                      .executable =
                                          input.size % 2 ? SANDBOX_FOLDER "/program" : NULL,
                                      .sysroot = SANDBOX_FOLDER,
                                      .search = (const char *[]){SANDBOX_FOLDER},
                                      .search_count = 1};
    bks_target *target;
    bks_error error = {0};
    if (check_outcome(bks_target_open_core(SANDBOX_INPUT, &options, &target, &error), &error)) {
        FUZZ_CHECK(bks_target_thread(target, 0, &(bks_thread){.size = sizeof(bks_thread)}) ==
                   BKS_OK);
        (void)check_target(target);
        bks_target_destroy(target);
    }
    sandbox_leave();
}
