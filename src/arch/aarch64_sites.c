#include "arch/table.h"

static bool is_register(unsigned number) { return number <= 36 || (number >= 46 && number <= 127); }

/* movz; movk; movk; blr */
static bool is_llvm_call(bks_span code) {
    const uint8_t *c = code.data;
    return code.size == BKS_A64_LLVM_CALL_SIZE && c[3] == 0xd2 && c[7] == 0xf2 && c[11] == 0xf2 &&
           !memcmp(c + 14, "\x3f\xd6", 2);
}

/* Nops, if any, and then one call. */
static bool is_patched_call(bks_span code) {
    bks_reader reader = bks_reader_over(code);
    uint32_t instruction;
    do
        instruction = bks_read_u32(&reader);
    while (instruction == BKS_A64_NOP);
    return bks_a64_is_call(instruction) && !bks_reader_left(&reader);
}

const bks_site_code bks_aarch64_site_code = {
    /* macho_type */ 0x0100000c,
    /* call_size */ BKS_A64_SIZE,
    BKS_A64_HOOKED_GENERAL,
    BKS_A64_HOOKED_VECTOR,
    /* hooks_use_xsave */ false,
    is_register,
    is_llvm_call,
    is_patched_call,
};
