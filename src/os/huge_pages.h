#ifndef BKS_OS_HUGE_PAGES_H
#define BKS_OS_HUGE_PAGES_H

#include <stddef.h>

#include "base/arithmetic.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

/* Asks for huge pages wherever whole ones fit in a block that will be used from end to end. */
static inline void bks_os_advise_huge(void *block, size_t size) {
#ifdef __linux__
    enum { HUGE_PAGE = 1 << 21 };
    uint64_t start = bks_align_up(bks_address(block), HUGE_PAGE);
    uint64_t end = bks_align_down(bks_address(block) + size, HUGE_PAGE);
    if (start < end)
        (void)madvise(bks_pointer(start), end - start, MADV_HUGEPAGE);
#else
    (void)block, (void)size;
#endif
}

#endif
