#ifndef BKS_OS_LINUX_GUARDED_H
#define BKS_OS_LINUX_GUARDED_H

#include <stdbool.h>
#include <stdint.h>

enum { BKS_SMALLEST_PAGE = 4096 };

/* Signal-safe. */
bool bks_page_is_readable(uint64_t address);

#endif
