/* The sources behind foreign.h. Each starts from {0}, and reads its source when first asked. */
#ifndef BKS_TARGET_FOREIGN_PARTS_H
#define BKS_TARGET_FOREIGN_PARTS_H

#include "base/claims.h"
#include "base/map.h"
#include "base/ranges.h"
#include "target/foreign/foreign.h"

typedef struct bks_gdb_code {
    uint64_t images_key;    /* of the images in which `descriptors` were found */
    bks_writer descriptors; /* uint64_t */
    bool is_read;
    bks_writer objects; /* oldest last */
    bks_ranges ranges;
    bks_claims indexed, copied; /* section tables, and whole objects */
} bks_gdb_code;

bks_status bks_gdb_code_find(bks_gdb_code *code, bks_userspace *space, uint64_t pc,
                             bks_module *module);
/* Keeps the descriptors. */
void bks_gdb_code_forget(bks_gdb_code *code);

typedef struct bks_perf_files {
    bool is_read;
    uint64_t bytes_read;
    bks_writer files, entries;
    bks_ranges ranges;
    bks_map records;     /* by entry, once it has been asked for */
    uint64_t line_bytes; /* of the files, that were read to make those */
} bks_perf_files;

bks_status bks_perf_files_find(bks_perf_files *perf, bks_userspace *space, uint64_t pc,
                               bks_module *module);
void bks_perf_files_forget(bks_perf_files *perf);

/* For a live process, where `proc` is "/proc/ID". */

/* Its pid as it sees it, in its own namespace; or 0. */
uint64_t bks_live_own_pid(const char *proc);

/* Why the process cannot have written this file, or NULL. */
const char *bks_live_disowns(const char *proc, const char *path);

#endif
