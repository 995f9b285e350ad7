/* Win64 tables from a frame's steps. */
#ifndef BKS_JIT_FRAME_WIN64_H
#define BKS_JIT_FRAME_WIN64_H

#include "base/writer.h"
#include "jit/frame.h"
#include "jit/frame_derived.h"

typedef struct bks_win64_output {
    bks_writer pdata, xdata;
    uint32_t code_rva, xdata_rva; /* of the region's code, and of the first byte of `xdata` */
    unsigned flags;               /* for each unwind info */
    size_t last_info;             /* where the latest begins in `xdata` */
} bks_win64_output;

/* Appends the entries of a function that fits its frame. It reads the epilogues' code. */
bks_status bks_frame_write_win64(const bks_region *region, const bks_function *function,
                                 bks_win64_output *output, bks_error *error);

/* The same from its derived rows. It leaves out those that Win64's tables cannot state, and returns
 * why for the first, which is at *offset; or NULL. */
const char *bks_derived_write_win64(const bks_region *region, const bks_function *function,
                                    const bks_region_frames *frames, bks_win64_output *output,
                                    uint32_t *offset);

#endif
