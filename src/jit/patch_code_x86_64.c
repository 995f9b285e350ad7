#include "jit/patch_code.h"

enum { INT3 = 0xcc };

void bks_write_nops(uint8_t *code, size_t size) { bks_x86_write_nops(code, size); }

void bks_write_branch(uint8_t *code, bool is_call, uint64_t from, uint64_t to) {
    uint32_t distance = (uint32_t)(to - (from + BKS_X86_BRANCH_SIZE));
    code[0] = is_call ? BKS_X86_CALL : BKS_X86_JUMP;
    memcpy(code + 1, &distance, sizeof distance);
}

void bks_write_veneer(uint8_t code[BKS_VENEER_SIZE], uint64_t from, uint64_t slot) {
    static const uint8_t jump_through_rip[] = {0xff, 0x25};
    int32_t distance = (int32_t)(slot - from - sizeof jump_through_rip - sizeof distance);
    memset(code, INT3, BKS_VENEER_SIZE);
    memcpy(code, jump_through_rip, sizeof jump_through_rip);
    memcpy(code + sizeof jump_through_rip, &distance, sizeof distance);
}

void bks_write_trampoline(uint8_t code[BKS_TRAMPOLINE_SIZE], uint64_t from, uint64_t slot) {
    memset(code, INT3, BKS_TRAMPOLINE_SIZE);
    bks_write_veneer(code, from, slot);
}
