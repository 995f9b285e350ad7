/* Two views of the same memory. Both functions set errno when they return false. */
#ifndef BKS_OS_LINUX_VIEWS_H
#define BKS_OS_LINUX_VIEWS_H

#include <stdbool.h>
#include <stddef.h>

/* Both views are writable and not executable. */
bool bks_map_twice(size_t size, void *views[2]);

/* Replaces whatever is mapped at `place`. */
bool bks_move_view(void *view, size_t size, void *place);

#endif
