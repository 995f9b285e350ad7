/* Changing code that is already running. Thread-safe. */
#ifndef BKS_OS_CODE_H
#define BKS_OS_CODE_H

#include "base/error.h"

/* Returns once every running thread of the process has executed a serializing instruction. */
bks_status bks_os_sync_cores(bks_error *error);

/* Writes to executable memory that no arena owns, without its being writable and executable at
 * once. Its pages may be unable to run meanwhile. */
bks_status bks_os_write_code(void *address, const void *bytes, size_t size, bks_error *error);

/* Maps writable memory at `wanted` if that is free. Returns NULL otherwise. It is never unmapped.
 */
void *bks_os_map_at(uint64_t wanted, size_t size);

/* Makes pages from bks_os_map_at() executable instead of writable. On failure it unmaps all
 * `mapped` bytes. */
bks_status bks_os_seal_mapped(void *address, size_t size, size_t mapped, bks_error *error);

#endif
