/* An ELF core of a Linux process. */
#ifndef BKS_TARGET_CORE_CORE_H
#define BKS_TARGET_CORE_CORE_H

#include "target/userspace/userspace.h"

typedef struct bks_core_segment {
    uint64_t start, end;
    uint64_t offset;
    uint64_t present; /* how many of its bytes the file holds */
    uint32_t flags;   /* BKS_MAPPING_* */
} bks_core_segment;

typedef struct bks_core {
    bks_userspace space;
    bks_elf elf;
    bool owns_file;
    bks_writer segments; /* bks_core_segment, by address */
    bks_process_map map; /* without its mappings */
} bks_core;

/* Like bks_target_open_core(), on bytes that must outlive the target. With `take_file` a target
 * that is made unmaps them in the end. */
bks_status bks_core_open_bytes(bks_span file, bool take_file, const bks_open_options *options,
                               bks_target **target, bks_error *error);

static inline const bks_core_segment *bks_core_segment_at(const bks_core *core, uint64_t address) {
    return bks_item_holding(&core->segments, sizeof(bks_core_segment), address);
}

/* Sets the threads, the mapped files and core->map. */
bks_status bks_core_read_notes(bks_core *core, bks_error *error);

#endif
