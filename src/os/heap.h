/* What can be known of malloc()'s memory without a system call. Signal-safe. */
#ifndef BKS_OS_HEAP_H
#define BKS_OS_HEAP_H

#include "base/memory.h"
#include "base/witness.h"

/* If the `size` bytes at `block` are a small block of glibc's malloc(), sets the witness's limit so
 * that it holds only while they are mapped. free() then also writes over the block's first word.
 * `memory` is this process's, and must not fault. */
bool bks_os_heap_limit(const bks_memory *memory, uint64_t block, size_t size, bks_witness *witness);

#endif
