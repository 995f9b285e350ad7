/* Address space for code. Addresses and sizes are multiples of the page size. Thread-safe. */
#ifndef BKS_OS_PAGES_H
#define BKS_OS_PAGES_H

#include "base/error.h"

typedef enum bks_access {
    BKS_ACCESS_NONE,
    BKS_ACCESS_READ,
    BKS_ACCESS_WRITE,  /* and read */
    BKS_ACCESS_EXECUTE /* and read */
} bks_access;

/* One reservation. Its first `shared_size` bytes are also visible, and writable, at `alias`,
 * once jit/sharing.h has opened them. */
typedef struct bks_pages {
    uint8_t *base;
    size_t size;
    uint8_t *alias;
    size_t shared_size;
    void *handle; /* the host's own */
} bks_pages;

size_t bks_os_page_size(void);

/* The pages at `base` begin inaccessible, and take no memory until they are used. */
bks_status bks_os_reserve(size_t size, size_t shared_size, bks_pages *pages, bks_error *error);
void bks_os_release(const bks_pages *pages);

/* Call this before the first use of a range, for hosts that do not overcommit. It leaves the
 * protection at `base` to bks_os_protect(). */
bks_status bks_os_provide(const bks_pages *pages, size_t offset, size_t size, bks_error *error);

bks_status bks_os_protect(const bks_pages *pages, size_t offset, size_t size, bks_access access,
                          bks_error *error);

/* Provides and protects a range that has never been used. */
bks_status bks_os_open_unused(const bks_pages *pages, size_t offset, size_t size, bks_access access,
                              bks_error *error);

/* Gives the memory back, leaving the contents unspecified and the protection as it is. */
void bks_os_discard(const bks_pages *pages, size_t offset, size_t size);

/* Makes instruction fetch see what was written. The range need not be aligned. */
void bks_os_flush_code(void *address, size_t size);

#endif
