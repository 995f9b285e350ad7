/* A region's description while it is being put together. */
#ifndef BKS_LLVM_DRAFT_H
#define BKS_LLVM_DRAFT_H

#include <backstair/frame.h>

#include "fail.h"
#include "link.h"

typedef struct bks_llvm_list {
    void *items;
    size_t count, capacity;
} bks_llvm_list;

/* Running out of memory is remembered, and reported once at the end. */
typedef struct bks_llvm_draft {
    const bks_llvm_link *link;
    bks_description description;
    bks_llvm_list functions, lines;
    bks_llvm_list allocations;
    bks_frame *leaf; /* made on first use */
    bool out_of_memory;
} bks_llvm_draft;

/* Zeroed memory that lasts as long as the draft, or NULL. */
void *bks_llvm_allocate(bks_llvm_draft *draft, size_t size);

/* A copy that lasts as long as the draft, with a zero byte after it, or NULL. */
void *bks_llvm_keep(bks_llvm_draft *draft, const void *data, size_t size);

/* Room for one more item, or NULL. */
void *bks_llvm_append(bks_llvm_draft *draft, bks_llvm_list *list, size_t item_size);

void bks_llvm_draft_deinit(bks_llvm_draft *draft);

/* The piece at which each of the object's `count` sections starts, with NULL for those that were
 * not loaded. The array lasts as long as the draft. */
const bks_llvm_piece **bks_llvm_sections(bks_llvm_draft *draft, size_t count);

/* From the first piece with this role to the last used byte of the last. */
bks_bytes bks_llvm_extent(const bks_llvm_link *link, bks_llvm_role role);

uint32_t bks_llvm_code_offset(const bks_llvm_draft *draft, uint64_t address);

void bks_llvm_add_function(bks_llvm_draft *draft, const char *name, uint64_t address, uint64_t size,
                           const bks_frame *frame);

/* By offset. Of two that start together, the longer comes first. */
void bks_llvm_sort_functions(bks_llvm_draft *draft);

static inline int bks_llvm_compare(uint32_t a, uint32_t b) { return (a > b) - (a < b); }

static inline bool bks_llvm_fits(uint64_t offset, uint64_t size, uint64_t limit) {
    return offset <= limit && size <= limit - offset;
}

/* Adds what the host's object format has to say. Each host has its own. */
bks_status bks_llvm_describe_object(bks_llvm_draft *draft, bks_error *error);

#endif
