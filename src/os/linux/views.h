/* Two views of the same memory: one with its final protection, and a writable one. Neither ever
 * gains the right to execute, which hardened processes forbid. A function that returns false sets
 * errno. */
#ifndef BKS_OS_LINUX_VIEWS_H
#define BKS_OS_LINUX_VIEWS_H

#include "os/pages.h"

/* As mmap() takes it. */
int bks_protection_for(bks_access access);

typedef struct bks_view_pair {
    uint8_t *run, *write;
} bks_view_pair;

/* The first view replaces what is at `place`, unless that is NULL. */
bool bks_map_twice(void *place, size_t size, int protection, bks_view_pair *views);

/* Replaces whatever is mapped at `place`. */
bool bks_move_view(void *view, size_t size, void *place);

/* Replaces it with private zeros. */
bool bks_map_zeros(void *place, size_t size, int protection);

/* Replaces it with a copy of `bytes`, which may be its own. */
bool bks_replace_with_copy(void *place, const void *bytes, size_t size, int protection);

/* Writes to private memory as a debugger sets a breakpoint: the pages keep their protection, and go
 * on running. Hardened kernels and sandboxes may refuse. */
bool bks_write_through_kernel(void *address, const void *bytes, size_t size);

#endif
