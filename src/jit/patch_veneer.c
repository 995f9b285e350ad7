/* Veneers come in blocks: one half of indirect jumps that never change, and one of their slots. A
 * free slot holds the address of the next. Blocks are kept for reuse. */
#include <stdlib.h>

#include "jit/patch.h"
#include "os/code.h"

enum { HALF = 1 << 15, BLOCK_SIZE = 2 * HALF, SEARCH_STEP = 1 << 20 };

typedef struct block {
    struct block *next;
    uint64_t base;
    uint64_t *free;
} block;

static block *blocks;

/* Downward first: above a program lies its heap. */
static uint8_t *map_near(uint64_t near) {
    uint64_t origin = bks_align_down(near, BLOCK_SIZE);
    for (int down = 1; down >= 0; down--) {
        for (uint64_t distance = BLOCK_SIZE; distance < BKS_BIT(BKS_REACH_BITS) / 4 * 3;
             distance += bks_min(distance, SEARCH_STEP)) {
            if (down && distance >= origin)
                break;
            uint8_t *base = bks_os_map_at(down ? origin - distance : origin + distance, BLOCK_SIZE);
            if (base)
                return base;
        }
    }
    return NULL;
}

static bks_status fill(block *made, uint64_t near, bks_error *error) {
    uint8_t *base = map_near(near);
    if (!base)
        return bks_fail(error, BKS_ERROR_NO_MEMORY, "no address is free within reach of 0x%" PRIx64,
                        near);
    for (size_t at = HALF; at; at -= BKS_VENEER_SIZE) {
        uint8_t *code = base + at - BKS_VENEER_SIZE;
        uint64_t *slot = bks_pointer(bks_address(code) + HALF);
        bks_write_veneer(code, bks_address(code), bks_address(slot));
        *slot = bks_address(made->free);
        made->free = slot;
    }
    made->base = bks_address(base);
    return bks_os_seal_mapped(base, HALF, BLOCK_SIZE, error);
}

bks_status bks_veneer_take(uint64_t near, bks_veneer *veneer, bks_error *error) {
    block *found = blocks;
    while (found && !(found->free && bks_in_reach(near, found->base)))
        found = found->next;
    if (!found) {
        found = calloc(1, sizeof *found);
        if (!found)
            return bks_fail_no_memory(error);
        bks_status status = fill(found, near, error);
        if (status != BKS_OK) {
            free(found);
            return status;
        }
        found->next = blocks;
        blocks = found;
    }
    *veneer = (bks_veneer){bks_address(found->free) - HALF, found->free};
    found->free = bks_pointer(*found->free);
    return BKS_OK;
}

void bks_veneer_give(const bks_veneer *veneer) {
    block *owner = blocks;
    while (veneer->code - owner->base >= HALF)
        owner = owner->next;
    *veneer->slot = bks_address(owner->free);
    owner->free = veneer->slot;
}
