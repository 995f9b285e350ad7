#include "arch/table.h"

enum { POP_RCX = 0x59, POP_AND_JUMP_SIZE = 3 };

static const uint8_t switch_stacks[] = {0x48, 0x8b, 0x6d, 0x00, 0x48, 0x89, 0xcc};

/* Both callees are close by, which tells a call from its opcode within another instruction. */
static bool is_near_call(const uint8_t *code) {
    uint8_t top = code[BKS_X86_BRANCH_SIZE - 1];
    return code[0] == BKS_X86_CALL && (top == 0 || top == UINT8_MAX);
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

static bool lands(const bks_memory *memory, uint64_t start, uint64_t end, uint64_t pc) {
    uint8_t code[BKS_LONGEST_LANDING];
    size_t behind = bks_min(pc - start, sizeof switch_stacks + POP_AND_JUMP_SIZE);
    size_t size = bks_min(end - (pc - behind), sizeof code);
    return bks_memory_read(memory, pc - behind, code, size) == BKS_OK &&
           is_landing(code, size, behind);
}

const bks_landing_code bks_x86_64_landing_code = {BKS_BIT(BKS_X86_RAX) | BKS_BIT(BKS_X86_RDX), 0,
                                                  lands};
