/* Without fork(), both views stay as they were reserved. */
#include "jit/sharing.h"

bks_status bks_sharing_init(bks_chunk *chunk, bks_error *error) {
    (void)chunk, (void)error;
    return BKS_OK;
}

void bks_sharing_deinit(bks_chunk *chunk) { (void)chunk; }

bks_status bks_sharing_open(bks_chunk *chunk, size_t zone, size_t offset, size_t size,
                            bks_error *error) {
    return bks_chunk_provide(chunk, zone, offset + size, error);
}

void bks_sharing_count_writer(bks_chunk *chunk, size_t offset, size_t size, bool is_writing) {
    (void)chunk, (void)offset, (void)size, (void)is_writing;
}

bks_status bks_sharing_check(bks_chunk *chunk, size_t offset, size_t size, bks_error *error) {
    (void)chunk, (void)offset, (void)size, (void)error;
    return BKS_OK;
}

void bks_sharing_discard(bks_chunk *chunk, size_t offset, size_t size) {
    bks_os_discard(&chunk->pages, offset, size);
}

void bks_sharing_fork(bks_chunk *chunk, bks_fork_phase phase) { (void)chunk, (void)phase; }
