/* A region's description while it is being put together. */
#ifndef BKS_LLVM_DRAFT_H
#define BKS_LLVM_DRAFT_H

#include <backstair/frame.h>

#include "base/array.h"
#include "base/error.h"
#include "base/scratch.h"
#include "link.h"

/* Running out of memory is remembered, and reported once at the end. */
typedef struct bks_llvm_draft {
    const bks_llvm_link *link;
    bks_description description;
    bks_writer functions, lines; /* bks_function and bks_line */
    bks_scratch scratch;         /* all else that the description points to */
    bks_frame *leaf;             /* made on first use */
} bks_llvm_draft;

/* A copy of the object that may be changed, with a zero byte after it. NULL if memory runs out. */
uint8_t *bks_llvm_copy_object(bks_llvm_draft *draft);

/* The piece at which each of the object's `count` sections starts, with NULL for those that were
 * not loaded. The array lasts as long as the draft. */
const bks_llvm_piece **bks_llvm_sections(bks_llvm_draft *draft, size_t count);

/* From the first piece with this role to the last used byte of the last. */
bks_bytes bks_llvm_extent(const bks_llvm_link *link, bks_llvm_role role);

uint32_t bks_llvm_code_offset(const bks_llvm_draft *draft, uint64_t address);

void bks_llvm_add_function(bks_llvm_draft *draft, const char *name, uint64_t address, uint64_t size,
                           const bks_frame *frame);

/* By offset. Of two that start together, the longer comes first. Returns their number. */
size_t bks_llvm_sort_functions(bks_llvm_draft *draft);

/* Adds what the host's object format has to say. Each host has its own. */
bks_status bks_llvm_describe_object(bks_llvm_draft *draft, bks_error *error);

#endif
