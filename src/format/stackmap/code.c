#include "format/stackmap/code.h"

#include "arch/effect.h"
#include "format/stackmap/code_arm.h"

enum { LONGEST_NOP = 9 };

/* Intel's recommended encodings. LLVM's longer ones in patchpoints have other displacements. */
static const uint8_t nops[LONGEST_NOP][LONGEST_NOP] = {
    {0x90},
    {0x66, 0x90},
    {0x0f, 0x1f, 0x00},
    {0x0f, 0x1f, 0x40},
    {0x0f, 0x1f, 0x44},
    {0x66, 0x0f, 0x1f, 0x44},
    {0x0f, 0x1f, 0x80},
    {0x0f, 0x1f, 0x84},
    {0x66, 0x0f, 0x1f, 0x84},
};

void bks_x86_write_nops(uint8_t *code, size_t size) {
    for (size_t length; size; code += length, size -= length) {
        length = bks_min(size, LONGEST_NOP);
        memcpy(code, nops[length - 1], length);
    }
}

size_t bks_x86_nop_length(bks_span code) {
    bks_effect effect;
    return bks_x86_classify(code, &effect) && effect.kind == BKS_EFFECT_NOP ? effect.length : 0;
}

bool bks_is_llvm_call(bks_arch arch, bks_span code) {
    const uint8_t *c = code.data;
    if (arch == BKS_ARCH_X86_64)
        return code.size == BKS_X86_LLVM_CALL_SIZE && !memcmp(c, "\x49\xbb", 2) &&
               !memcmp(c + 10, "\x41\xff\xd3", 3);
    /* movz; movk; movk; blr */
    return code.size == BKS_A64_LLVM_CALL_SIZE && c[3] == 0xd2 && c[7] == 0xf2 && c[11] == 0xf2 &&
           !memcmp(c + 14, "\x3f\xd6", 2);
}

bool bks_is_patched_call(bks_arch arch, bks_span code) {
    if (arch == BKS_ARCH_AARCH64)
        return bks_a64_is_padded_call(code);
    uint8_t expected[BKS_FURTHEST_RETURN];
    size_t padding = code.size - BKS_X86_BRANCH_SIZE;
    if (padding > sizeof expected || code.data[padding] != BKS_X86_CALL)
        return false;
    bks_x86_write_nops(expected, padding);
    return !memcmp(expected, code.data, padding);
}
