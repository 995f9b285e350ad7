/* Counts how much of a target has been copied twice. A JIT's records and objects do not overlap,
 * and a small file of ones that do could take any amount of memory. Some slack is left for a
 * damaged size, and for a running target that reuses its memory. */
#ifndef BKS_BASE_CLAIMS_H
#define BKS_BASE_CLAIMS_H

#include <backstair/base.h>

#include "base/map.h"

/* Start from {0}. */
typedef struct bks_claims {
    bks_map blocks;   /* a set: those that lie within a claimed range */
    uint64_t overlap; /* bytes of such blocks that were claimed again */
} bks_claims;

static inline void bks_claims_deinit(bks_claims *claims) {
    bks_map_deinit(&claims->blocks, NULL);
    claims->overlap = 0;
}

/* Gives BKS_ERROR_LIMIT for any but a small range once the slack is used up. */
static inline bks_status bks_claim(bks_claims *claims, uint64_t start, uint64_t size) {
    enum { BLOCK_SIZE = 1024, MAX_OVERLAP = 64 << 20 };
    for (uint64_t block = start / BLOCK_SIZE + 1; block < (start + size) / BLOCK_SIZE; block++) {
        if (bks_map_get(&claims->blocks, block))
            claims->overlap += BLOCK_SIZE;
        else if (!bks_map_put(&claims->blocks, block, claims))
            return BKS_ERROR_NO_MEMORY;
        if (claims->overlap > MAX_OVERLAP)
            return BKS_ERROR_LIMIT;
    }
    return BKS_OK;
}

#endif
