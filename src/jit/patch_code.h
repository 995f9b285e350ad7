/* The instructions that a patch writes on this host. */
#ifndef BKS_JIT_PATCH_CODE_H
#define BKS_JIT_PATCH_CODE_H

#include "format/stackmap/code.h"
#include "format/stackmap/code_arm.h"
#include "os/self.h"

enum {
    /* NOLINTNEXTLINE(misc-redundant-expression): it is so on one host only */
    BKS_PATCHES_ARM = BKS_HOST_ARCH == BKS_ARCH_AARCH64,
    BKS_CODE_UNIT = BKS_PATCHES_ARM ? BKS_A64_SIZE : 1,
    BKS_BRANCH_SIZE = BKS_PATCHES_ARM ? (int)BKS_A64_SIZE : BKS_X86_BRANCH_SIZE,
    BKS_LLVM_CALL_SIZE = BKS_PATCHES_ARM ? (int)BKS_A64_LLVM_CALL_SIZE : BKS_X86_LLVM_CALL_SIZE,
    BKS_REACH_BITS = BKS_PATCHES_ARM ? 27 : 31
};

static inline void bks_write_nops(uint8_t *code, size_t size) {
    if (!BKS_PATCHES_ARM) {
        bks_x86_write_nops(code, size);
        return;
    }
    for (size_t at = 0; at < size; at += BKS_A64_SIZE)
        memcpy(code + at, &(uint32_t){BKS_A64_NOP}, BKS_A64_SIZE);
}

/* The length of the nop that begins `code`, or 0. */
static inline size_t bks_nop_length(bks_span code) {
    if (!BKS_PATCHES_ARM)
        return bks_x86_nop_length(code);
    bks_reader reader = bks_reader_over(code);
    return bks_read_u32(&reader) == BKS_A64_NOP ? BKS_A64_SIZE : 0;
}

/* Encodes a call or jump that will lie at `from`. */
static inline void bks_write_branch(uint8_t *code, bool is_call, uint64_t from, uint64_t to) {
    if (BKS_PATCHES_ARM) {
        uint32_t instruction = (is_call ? BKS_A64_CALL : BKS_A64_JUMP) |
                               (uint32_t)((to - from) / BKS_A64_SIZE & BKS_A64_DISTANCE);
        memcpy(code, &instruction, sizeof instruction);
        return;
    }
    uint32_t distance = (uint32_t)(to - (from + BKS_X86_BRANCH_SIZE));
    code[0] = is_call ? BKS_X86_CALL : BKS_X86_JUMP;
    memcpy(code + 1, &distance, sizeof distance);
}

#endif
