/* The AArch64 instructions found at sites, for any host. Signal-safe. */
#ifndef BKS_FORMAT_STACKMAP_CODE_ARM_H
#define BKS_FORMAT_STACKMAP_CODE_ARM_H

#include "base/reader.h"

enum { BKS_A64_SIZE = 4, BKS_A64_LLVM_CALL_SIZE = 16 /* movz; movk; movk; blr */ };

#define BKS_A64_NOP 0xd503201fU
#define BKS_A64_JUMP 0x14000000U
#define BKS_A64_CALL 0x94000000U
#define BKS_A64_DISTANCE 0x03ffffffU /* of a jump or call, in instructions */

/* Whether `code` is nops, if any, and then one call. */
static inline bool bks_a64_is_padded_call(bks_span code) {
    bks_reader reader = bks_reader_over(code);
    uint32_t instruction;
    do
        instruction = bks_read_u32(&reader);
    while (instruction == BKS_A64_NOP);
    return (instruction & ~BKS_A64_DISTANCE) == BKS_A64_CALL && !bks_reader_left(&reader);
}

#endif
