#include "format/stackmap/code.h"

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
    enum { OPERAND_SIZE = 0x66, CS = 0x2e, NOP = 0x90, ESCAPE = 0x0f, LONG_NOP = 0x1f };
    enum { LONGEST_INSTRUCTION = 15, HAS_INDEX = 4, NO_BASE = 5 };
    bks_reader reader =
        bks_reader_over((bks_span){code.data, bks_min(code.size, LONGEST_INSTRUCTION)});
    uint8_t opcode;
    do
        opcode = bks_read_u8(&reader);
    while (opcode == OPERAND_SIZE || opcode == CS);
    if (opcode == NOP)
        return reader.position;
    if (opcode != ESCAPE || bks_read_u8(&reader) != LONG_NOP)
        return 0;
    unsigned operand = bks_read_u8(&reader);
    unsigned mode = operand >> 6;
    if (mode != 3 && (operand & 7) == HAS_INDEX)
        operand = bks_read_u8(&reader);
    if (mode == 1)
        bks_reader_skip(&reader, 1);
    else if (mode == 2 || (mode == 0 && (operand & 7) == NO_BASE))
        bks_reader_skip(&reader, 4);
    return reader.failed ? 0 : reader.position;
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
