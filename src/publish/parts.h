/* The parts that bks_jit_create() chooses from. */
#ifndef BKS_PUBLISH_PARTS_H
#define BKS_PUBLISH_PARTS_H

#include "jit/arena.h"
#include "jit/publisher.h"

/* Each host's folder defines these. A publisher whose `add` is NULL is one that the host lacks. */
extern const bks_publisher bks_unwinder_publisher;
extern const bks_publisher bks_gdb_publisher;
extern const bks_publisher bks_perf_map_publisher;
extern const bks_publisher bks_jitdump_publisher;

/* BKS_BACKING_DLL. `options` lasts for this call only. */
bks_status bks_dll_arena_create(const bks_jit_options *options, bks_arena **arena,
                                bks_error *error);

/* Always on, and the first to see a region. */
extern const bks_publisher bks_stack_map_publisher;

#endif
