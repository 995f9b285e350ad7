/* Tables for functions that came without a frame, from their code. */
#ifndef BKS_JIT_FRAME_DERIVED_H
#define BKS_JIT_FRAME_DERIVED_H

#include <backstair/jit.h>

#include "derive/derive.h"
#include "format/dwarf/emit.h"

/* Start from {0}. */
typedef struct bks_region_frames {
    bks_derivation derivation;
    bks_writer code;    /* a copy of the region's */
    bool follows_chain; /* where nothing can be derived, the frame pointer is promised */
} bks_region_frames;

/* Copies the code. `flags` are the description's. Then add functions, and run the derivation. */
void bks_region_frames_init(bks_region_frames *frames, const bks_region *region, uint32_t flags);
void bks_region_frames_add(bks_region_frames *frames, const bks_region *region,
                           const bks_function *function);
void bks_region_frames_deinit(bks_region_frames *frames);

/* What was added for `function`, or NULL. */
const bks_derived_function *bks_region_frames_of(const bks_region_frames *frames,
                                                 const bks_region *region,
                                                 const bks_function *function);

/* The row of code whose frame pointer points at its record. Its bounds stay as they are. */
void bks_region_chain_row(const bks_cpu *cpu, bks_row *row);

/* Append an FDE for each run of code that has rows, and for each that has none. They return how
 * many. */
size_t bks_write_derived_fdes(const bks_region_frames *frames, bks_eh_writer *writer);
size_t bks_write_chain_fdes(const bks_region_frames *frames, bks_eh_writer *writer);

#endif
