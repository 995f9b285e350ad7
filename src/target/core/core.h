/* An ELF core of a Linux process. */
#ifndef BKS_TARGET_CORE_CORE_H
#define BKS_TARGET_CORE_CORE_H

#include "target/elf/image.h"

typedef struct bks_core_segment {
    uint64_t start, end;
    uint64_t offset;
    uint64_t present; /* how many of its bytes the file holds */
    bool is_code;
} bks_core_segment;

typedef struct bks_core {
    bks_userspace space;
    bks_elf elf;
    bool owns_file;
    bks_writer segments; /* bks_core_segment, by address */
    uint64_t pointer_auth_mask;
    /* From the auxiliary vector, or 0. */
    uint64_t vdso, program_headers, program_name;
} bks_core;

/* Like bks_target_open_core(), on bytes that must outlive the target. */
bks_status bks_core_open_bytes(bks_span file, const bks_open_options *options, bks_target **target,
                               bks_error *error);

const bks_core_segment *bks_core_segment_at(const bks_core *core, uint64_t address);

/* Takes from the modules' files what the core left out. */
bks_status bks_core_read(void *context, uint64_t address, void *buffer, size_t length);

/* Sets the threads, the mappings and the auxiliary values. */
bks_status bks_core_read_notes(bks_core *core, bks_error *error);

/* Finds the images of a core that lists no files. Fails only for lack of memory. */
bks_status bks_core_follow_link_map(bks_core *core);

#endif
