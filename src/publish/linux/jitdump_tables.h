/* The unwind data in a jitdump. `perf inject` makes a file of each function, with that data right
 * after its code, and pretends that the process mapped it.
 *
 * A perf that unwinds with libdw reads a function's tables from that file, so each could bring just
 * its own. One that uses libunwind reads them by address, from whichever file was mapped there
 * last. Among packed functions that is a neighbour's code. So the arena leaves a gap after each
 * region, and each function's data is padded to put the same tables in that gap:
 *
 *     | f | g | h | .eh_frame | .eh_frame_hdr |
 *     | f |  pad  | .eh_frame | .eh_frame_hdr |
 *         | g |pad| .eh_frame | .eh_frame_hdr |
 *
 * That grows with the square of a region's functions. Where it would be too much, or there is no
 * gap, each function brings its own tables, unmapped, and only libdw is served. */
#ifndef BKS_PUBLISH_LINUX_JITDUMP_TABLES_H
#define BKS_PUBLISH_LINUX_JITDUMP_TABLES_H

#include <backstair/jit.h>

#include "publish/contents.h"

enum { BKS_JITDUMP_PHASES = 4 };

typedef struct bks_jitdump_tables {
    bks_cfi cfi;
    bks_writer fdes; /* bks_range, by start: each FDE's code, with its offset as the value */
    /* The tables in the gap, or nothing. In each file the header lies a multiple of 4 bytes from
     * the function's start, so packed functions need up to four copies of it. */
    uint64_t address;
    bks_writer shared;
    size_t header_size;
    size_t ends[BKS_JITDUMP_PHASES]; /* of each header, by a function's start modulo 4 */
} bks_jitdump_tables;

/* Chooses the form, and tells `diagnostic` if some perf will not unwind. Returns false if memory
 * runs out; deinit either way. Hold the writers' lock. */
bool bks_jitdump_tables_init(bks_jitdump_tables *tables, const bks_contents *contents,
                             const bks_jit_options *options);
void bks_jitdump_tables_deinit(bks_jitdump_tables *tables);

/* Appends the body of a function's unwinding record. Returns false if it has no table. */
bool bks_jitdump_tables_write(const bks_jitdump_tables *tables, const bks_named_code *code,
                              bks_writer *out);

#endif
