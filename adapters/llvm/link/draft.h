/* A region's description while it is being put together. The core's reader gives all of it but
 * .eh_frame, which the linker has relocated. The linker's stack map would not do, since it gives a
 * weak function's sites to whichever definition has won. */
#ifndef BKS_LLVM_DRAFT_H
#define BKS_LLVM_DRAFT_H

#include <backstair/frame.h>

#include "link.h"
#include "object/object.h"

/* Running out of memory is remembered, and reported once at the end. */
typedef struct bks_llvm_draft {
    const bks_llvm_link *link;
    bks_object_file file;
    bks_object_part part;
    bks_frame *leaf; /* made on first use */
} bks_llvm_draft;

/* Adds what is particular to the host's object format. */
bks_status bks_llvm_describe_object(bks_llvm_draft *draft, bks_error *error);

/* Reads the object's functions and lines, at the addresses of its pieces. */
bks_status bks_llvm_read_object(bks_llvm_draft *draft, bks_error *error);

/* Describes the region by whatever has been read. */
bks_status bks_llvm_describe_code(bks_llvm_draft *draft, bks_error *error);

/* From the first piece of a role to the end of the last. */
bks_bytes bks_llvm_extent(const bks_llvm_link *link, bks_llvm_role role);

uint32_t bks_llvm_code_offset(const bks_llvm_draft *draft, uint64_t address);

#endif
