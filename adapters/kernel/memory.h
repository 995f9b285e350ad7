/* The kernel's virtual memory, over a dump's physical memory. */
#ifndef BKS_KERNEL_MEMORY_H
#define BKS_KERNEL_MEMORY_H

#include "dump/dump.h"

/* Where a raw image's bytes lay. */
typedef struct ram_layout {
    uint64_t base;     /* the physical address of the first */
    uint64_t low_size; /* if not 0: how many come before those that lay from 4 GiB on */
} ram_layout;

#define FOUR_GIB BIT(32)

/* Addresses that translate by subtraction, so that they survive the loss of the page tables. */
typedef struct linear_map {
    uint64_t start, end;
    uint64_t offset; /* virtual less physical */
} linear_map;

typedef enum entry_kind { ENTRY_ABSENT, ENTRY_TABLE, ENTRY_PAGE } entry_kind;

typedef struct paging {
    uint64_t root; /* physical */
    unsigned page_bits, address_bits;
    uint64_t address_mask; /* of an entry */
    /* Level 0 is that of the smallest pages. */
    entry_kind (*decode)(const struct paging *format, uint64_t entry, unsigned level,
                         uint64_t *physical);
} paging;

typedef struct page_cache page_cache;

typedef struct memory {
    dump *dump;
    ram_layout ram;
    paging paging;
    linear_map image, direct;
    page_cache *cache;
} memory;

bks_status memory_init(memory *space, dump *from);
void memory_deinit(memory *space);

/* Call this after changing a field, or when the guest has run. */
void memory_forget(memory *space);

/* These give BKS_ERROR_UNMAPPED or BKS_ERROR_NOT_IN_DUMP. */
bks_status memory_walk_tables(memory *space, uint64_t address, uint64_t *physical);
bks_status memory_read(memory *space, uint64_t address, void *buffer, size_t length);

/* A number of at most 8 bytes, or 0 if it cannot be read. */
uint64_t memory_peek(memory *space, uint64_t address, size_t size);

/* Reads an array of `capacity` characters, and makes sure that it ends. Empty on failure. */
void memory_text(memory *space, uint64_t address, char *text, size_t capacity);

/* Reads a few bytes all along a range, so that a damaged size fails before it costs memory. */
bks_status memory_sample(memory *space, uint64_t address, size_t length);

/* A copy for free(), with one more byte that is zero. */
bks_status memory_copy(memory *space, uint64_t address, size_t length, void **copy);

/* On both CPUs the kernel has the upper half. */
static inline bool is_user_address(uint64_t address) { return address < BIT(56); }

#endif
