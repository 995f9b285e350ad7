/* What a CPU adds to its table if LLVM writes stack maps for it: the machine code found at sites,
 * for any host. Signal-safe. */
#ifndef BKS_ARCH_SITES_H
#define BKS_ARCH_SITES_H

#include "arch/cpu.h"

enum {
    BKS_X86_CALL = 0xe8,
    BKS_X86_JUMP = 0xe9,
    BKS_X86_BRANCH_SIZE = 5,
    BKS_X86_LLVM_CALL_SIZE = 13, /* movabs $target, %r11; call *%r11 */
    /* No call that begins a site returns further into it: ours ends with the first of the site's
     * own instructions that leaves room for it, and an instruction takes at most 15 bytes. */
    BKS_FURTHEST_RETURN = BKS_X86_BRANCH_SIZE - 1 + 15
};

enum {
    BKS_A64_SIZE = 4,
    BKS_A64_LLVM_CALL_SIZE = 16, /* movz; movk; movk; blr */
    BKS_A64_HOOKED_GENERAL = 768,
    BKS_A64_HOOKED_VECTOR = 512
};

#define BKS_A64_NOP 0xd503201fU
#define BKS_A64_JUMP 0x14000000U
#define BKS_A64_CALL 0x94000000U
#define BKS_A64_DISTANCE 0x03ffffffU /* of a jump or call, in instructions */

static inline bool bks_a64_is_jump(uint32_t word) {
    return (word & ~BKS_A64_DISTANCE) == BKS_A64_JUMP;
}
static inline bool bks_a64_is_call(uint32_t word) {
    return (word & ~BKS_A64_DISTANCE) == BKS_A64_CALL;
}

/* Where such a jump or call at `address` leads. */
static inline uint64_t bks_a64_destination(uint32_t word, uint64_t address) {
    const uint64_t sign = BKS_BIT(25);
    return address + BKS_A64_SIZE * (((word & BKS_A64_DISTANCE) ^ sign) - sign);
}

typedef struct bks_site_code {
    uint32_t macho_type;
    uint8_t call_size; /* of a direct call */
    /* If a hook's trampoline keeps whole vectors in its frame: how far below its caller's SP the
     * first general and the first vector register lie. Otherwise 0. */
    uint16_t hooked_general, hooked_vector;
    bool hooks_use_xsave;
    /* Whether the psABI assigns this DWARF number. */
    bool (*is_register)(unsigned number);
    /* Whether `code` is exactly the call that LLVM puts in a patchpoint. */
    bool (*is_llvm_call)(bks_span code);
    /* Whether `code` is exactly what bks_patch_call() puts before its return address. */
    bool (*is_patched_call)(bks_span code);
} bks_site_code;

extern const bks_site_code bks_x86_64_site_code, bks_aarch64_site_code;

/* Fills `size` bytes with as few nops as is fast. */
void bks_x86_write_nops(uint8_t *code, size_t size);

#endif
