#include "arch/table.h"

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

static bool is_register(unsigned number) {
    return number <= 55 || number == 58 || number == 59 || (number >= 62 && number <= 82) ||
           (number >= 118 && number <= 125) || (number >= 130 && number <= 145);
}

static bool is_llvm_call(bks_span code) {
    return code.size == BKS_X86_LLVM_CALL_SIZE && !memcmp(code.data, "\x49\xbb", 2) &&
           !memcmp(code.data + 10, "\x41\xff\xd3", 3);
}

static bool is_patched_call(bks_span code) {
    uint8_t expected[BKS_FURTHEST_RETURN];
    size_t padding = code.size - BKS_X86_BRANCH_SIZE;
    if (padding > sizeof expected || code.data[padding] != BKS_X86_CALL)
        return false;
    bks_x86_write_nops(expected, padding);
    return !memcmp(expected, code.data, padding);
}

const bks_site_code bks_x86_64_site_code = {
    /* macho_type */ 0x01000007,
    /* call_size */ BKS_X86_BRANCH_SIZE,
    /* hooked_general, hooked_vector */ 0,
    0,
    /* hooks_use_xsave */ true,
    is_register,
    is_llvm_call,
    is_patched_call,
};
