/* _Unwind_RaiseException() and its kin all end in the same way:
 *
 *     call uw_install_context_1    overwrites this frame's saved registers and return address
 *     call _Unwind_DebugHook
 *     ...                          loads those registers
 *     mov  0(%rbp), %rbp
 *     mov  %rcx, %rsp
 *     pop  %rcx; jmp *%rcx         or, without CET, ret
 *
 * On AArch64 the last three lines are `add sp, sp, x4; ret`, and a branch may lead there.
 *
 * From within the first call on, the table pairs the catching frame's PC with the throwing frame's
 * SP. libgcc is stripped, so the place is known by that tail with fewer than two calls before it.
 */
#include "unwind/rows/landing.h"

#include <string.h>

#include "base/arithmetic.h"

enum { LONGEST_APPROACH = 192, CALL = 0xe8, CALL_SIZE = 5, POP_RCX = 0x59, POP_AND_JUMP_SIZE = 3 };

static const uint8_t switch_stacks[] = {0x48, 0x8b, 0x6d, 0x00, 0x48, 0x89, 0xcc};

/* Both callees are close by, which tells a call from its opcode within another instruction. */
static bool is_near_call(const uint8_t *code) {
    return code[0] == CALL && (code[CALL_SIZE - 1] == 0 || code[CALL_SIZE - 1] == UINT8_MAX);
}

static bool is_landing(const uint8_t *code, size_t size, size_t pc) {
    unsigned calls = 0;
    for (size_t at = 0; at + sizeof switch_stacks < size && calls < 2; at++) {
        size_t last = at + sizeof switch_stacks;
        if (!memcmp(code + at, switch_stacks, sizeof switch_stacks))
            return pc < last + (code[last] == POP_RCX ? POP_AND_JUMP_SIZE : 1);
        calls += at >= pc && is_near_call(code + at);
    }
    return false;
}

static bool lands_on_x86(bks_target *target, const bks_fde *fde, uint64_t pc) {
    uint8_t code[LONGEST_APPROACH];
    size_t behind = bks_min(pc - fde->start, sizeof switch_stacks + POP_AND_JUMP_SIZE);
    size_t size = bks_min(fde->end - (pc - behind), sizeof code);
    return bks_target_read(target, pc - behind, code, size) == BKS_OK &&
           is_landing(code, size, behind);
}

#define ARM_RET 0xd65f03c0U
/* The register matters: gcc frees any large frame with x12. */
#define ARM_ADD_X4_TO_SP 0x8b2463ffU

static uint32_t arm_word(bks_target *target, const bks_fde *fde, uint64_t address) {
    uint32_t word;
    return address >= fde->start && address < fde->end &&
                   bks_target_read(target, address, &word, sizeof word) == BKS_OK
               ? word
               : 0;
}

/* An ordinary return shares the epilogue, and is given up with it. */
static bool lands_on_arm(bks_target *target, const bks_fde *fde, uint64_t pc) {
    enum { SIZE = 4, B = 0x05, BL = 0x25, OFFSET_BITS = 26, BRANCH_GROUP = 0x14000000 };
    if (arm_word(target, fde, pc) == ARM_RET)
        pc -= SIZE;
    unsigned calls = 0;
    for (unsigned steps = 0; steps < LONGEST_APPROACH / SIZE && calls < 2; steps++) {
        uint32_t word = arm_word(target, fde, pc);
        if (word == ARM_ADD_X4_TO_SP)
            return arm_word(target, fde, pc + SIZE) == ARM_RET;
        bool jumps = word >> OFFSET_BITS == B, is_call = word >> OFFSET_BITS == BL;
        if (!word || ((word & 0x1c000000U) == BRANCH_GROUP && !jumps && !is_call))
            return false;
        calls += is_call;
        const uint64_t sign = BKS_BIT(OFFSET_BITS - 1);
        pc += SIZE * (jumps ? ((word & (2 * sign - 1)) ^ sign) - sign : 1);
    }
    return false;
}

BKS_NOINLINE bks_status bks_check_landing(bks_target *target, const bks_fde *fde, uint64_t pc,
                                          bks_fault *fault) {
    if (!(target->cpu->arch == BKS_ARCH_X86_64 ? lands_on_x86 : lands_on_arm)(target, fde, pc))
        return BKS_OK;
    return bks_fault_set(fault, BKS_ERROR_UNAVAILABLE,
                         "a throw is replacing this frame's saved registers", pc);
}
