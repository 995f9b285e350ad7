/* The part of a chunk that is mapped twice, which each host keeps in its own way. Offsets count
 * from the start of the chunk's reservation. Hold the writers' lock. */
#ifndef BKS_JIT_SHARING_H
#define BKS_JIT_SHARING_H

#include "jit/chunk.h"

bks_status bks_sharing_init(bks_chunk *chunk, bks_error *error);
void bks_sharing_deinit(bks_chunk *chunk);

/* Makes a range of one zone writable at chunk->pages.alias, which may move, in this process alone.
 * Gives BKS_END if it cannot be until some reservations are committed or retired. */
bks_status bks_sharing_open(bks_chunk *chunk, size_t zone, size_t offset, size_t size,
                            bks_error *error);

/* Counts a block in or out of those that their owners may be writing at any moment. */
void bks_sharing_count_writer(bks_chunk *chunk, size_t offset, size_t size, bool is_writing);

/* Fails if a fork has cost this process the bytes of such a block. */
bks_status bks_sharing_check(bks_chunk *chunk, size_t offset, size_t size, bks_error *error);

/* As bks_os_discard(), for a range that is vacant. */
void bks_sharing_discard(bks_chunk *chunk, size_t offset, size_t size);

void bks_sharing_fork(bks_chunk *chunk, bks_fork_phase phase);

#endif
