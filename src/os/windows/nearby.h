/* Memory within a 32-bit RVA of some code, for its unwind info. Thread-safe. */
#ifndef BKS_OS_WINDOWS_NEARBY_H
#define BKS_OS_WINDOWS_NEARBY_H

#include "base/error.h"

/* Sets the `annex_size` reserved bytes at `annex` aside for the code from `code` up to them.
 * Returns false if memory runs out. */
bool bks_nearby_add_annex(const void *code, void *annex, size_t annex_size);
void bks_nearby_remove_annex(const void *annex);

/* Gives `size` writable bytes, aligned to 8, such that they and [start, end) span under 4 GiB. Code
 * with an annex is served from it. For other code this looks for free address space, above the code
 * if it can. */
bks_status bks_nearby_take(uint64_t start, uint64_t end, size_t size, void **block,
                           bks_error *error);
void bks_nearby_give(void *block, size_t size);

/* Code that jumps to `target`. It lies above `block`, is in reach wherever that is, and lasts as
 * long. Returns NULL if memory runs out. */
void *bks_nearby_thunk(const void *block, uint64_t target);

#endif
