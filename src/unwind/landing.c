/* _Unwind_RaiseException() and its kin all end in the same way:
 *
 *     call uw_install_context_1    overwrites this frame's saved registers and return address
 *     call _Unwind_DebugHook
 *     ...                          loads those registers
 *     mov  0(%rbp), %rbp
 *     mov  %rcx, %rsp
 *     pop  %rcx; jmp *%rcx         or, without CET, ret
 *
 * From within the first call on, the table pairs the catching frame's PC with the throwing frame's
 * SP. libgcc is stripped, so the place is known by that tail with fewer than two calls before it.
 */
#include "unwind/landing.h"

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

BKS_NOINLINE bks_status bks_check_landing(bks_target *target, const bks_fde *fde, uint64_t pc,
                                          bks_fault *fault) {
    uint8_t code[LONGEST_APPROACH];
    size_t behind = bks_min(pc - fde->start, sizeof switch_stacks + POP_AND_JUMP_SIZE);
    size_t size = bks_min(fde->end - (pc - behind), sizeof code);
    if (bks_target_read(target, pc - behind, code, size) != BKS_OK ||
        !is_landing(code, size, behind))
        return BKS_OK;
    return bks_fault_set(fault, BKS_ERROR_UNAVAILABLE,
                         "a throw is replacing this frame's saved registers", pc);
}
