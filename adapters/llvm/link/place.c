/* Laying an object's pieces out in a region's three blocks. */
#include "base/arithmetic.h"
#include "base/error.h"
#include "link.h"

enum { CODE_BLOCK, RODATA_BLOCK, DATA_BLOCK, BLOCK_COUNT };

static size_t block_of(bks_llvm_role role) {
    if (role == BKS_ROLE_DATA)
        return DATA_BLOCK;
    return role <= BKS_ROLE_XDATA ? CODE_BLOCK : RODATA_BLOCK;
}

/* Leaves each piece's offset within its block in `address`. */
static bool measure(bks_llvm_piece *pieces, size_t count, size_t sizes[BLOCK_COUNT],
                    size_t alignments[BLOCK_COUNT]) {
    for (int role = 0; role < BKS_ROLE_COUNT; role++) {
        size_t block = block_of((bks_llvm_role)role);
        for (bks_llvm_piece *piece = pieces; piece < pieces + count; piece++) {
            if ((int)piece->role != role)
                continue;
            size_t alignment = piece->alignment ? piece->alignment : 1;
            if (piece->size > INT32_MAX || alignment > INT32_MAX || sizes[block] > INT32_MAX)
                return false;
            piece->address = (sizes[block] + alignment - 1) / alignment * alignment;
            sizes[block] = (size_t)piece->address + piece->size;
            alignments[block] = bks_max(alignments[block], alignment);
        }
    }
    return true;
}

bks_status bks_llvm_place(bks_jit *jit, bks_llvm_piece *pieces, size_t count, bks_region *region,
                          bks_error *error) {
    size_t sizes[BLOCK_COUNT] = {0};
    size_t alignments[BLOCK_COUNT] = {0};
    if (!measure(pieces, count, sizes, alignments))
        return bks_fail(error, BKS_ERROR_LIMIT, "the object's sections are over 2 GiB");
    const bks_layout layout = {sizes[CODE_BLOCK],   alignments[CODE_BLOCK],
                               sizes[RODATA_BLOCK], alignments[RODATA_BLOCK],
                               sizes[DATA_BLOCK],   alignments[DATA_BLOCK]};
    BKS_TRY(bks_jit_reserve(jit, &layout, region, error));
    const bks_block *blocks[BLOCK_COUNT] = {&region->code, &region->rodata, &region->data};
    for (bks_llvm_piece *piece = pieces; piece < pieces + count; piece++) {
        const bks_block *block = blocks[block_of(piece->role)];
        piece->write = (uint8_t *)block->write + piece->address;
        piece->address += (uintptr_t)block->address;
    }
    return BKS_OK;
}
