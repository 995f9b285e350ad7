#include <stdlib.h>

#include "target/foreign/parts.h"

struct bks_foreign {
    bks_gdb_code gdb;
    bks_perf_files perf;
};

bks_status bks_foreign_find_module(bks_userspace *space, uint64_t pc, bks_module *module) {
    /* A wild PC is no reason to search every image, nor may a stale entry name it. */
    const bks_mapping *mapping = bks_userspace_mapping_at(space, pc);
    if (space->proc[0] && !mapping)
        return BKS_ERROR_NOT_FOUND;
    if (!space->foreign && !(space->foreign = calloc(1, sizeof *space->foreign)))
        return BKS_ERROR_NO_MEMORY;
    /* gdb's list comes first: it has unwind tables, and code that is freed leaves it. */
    bks_status status = bks_gdb_code_find(&space->foreign->gdb, space, pc, module);
    if (status == BKS_ERROR_NOT_FOUND)
        status = bks_perf_files_find(&space->foreign->perf, space, pc, module);
    return status;
}

void bks_foreign_forget(bks_userspace *space) {
    if (!space->foreign)
        return;
    bks_gdb_code_forget(&space->foreign->gdb);
    bks_perf_files_forget(&space->foreign->perf);
}

void bks_foreign_destroy(bks_userspace *space) {
    bks_foreign_forget(space);
    if (space->foreign)
        bks_writer_deinit(&space->foreign->gdb.descriptors);
    free(space->foreign);
    space->foreign = NULL;
}
