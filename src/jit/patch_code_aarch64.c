#include "jit/patch_code.h"

#define BR_X16 0xd61f0200U

void bks_write_nops(uint8_t *code, size_t size) {
    for (size_t at = 0; at < size; at += BKS_A64_SIZE)
        memcpy(code + at, &(uint32_t){BKS_A64_NOP}, BKS_A64_SIZE);
}

void bks_write_branch(uint8_t *code, bool is_call, uint64_t from, uint64_t to) {
    uint32_t instruction = (is_call ? BKS_A64_CALL : BKS_A64_JUMP) |
                           (uint32_t)((to - from) / BKS_A64_SIZE & BKS_A64_DISTANCE);
    memcpy(code, &instruction, sizeof instruction);
}

void bks_write_veneer(uint8_t code[BKS_VENEER_SIZE], uint64_t from, uint64_t slot) {
    const uint32_t words[] = {0x58000010U | (uint32_t)(slot - from) / BKS_A64_SIZE
                                                << 5, /* ldr x16, slot */
                              BR_X16};
    memcpy(code, words, sizeof words);
}

void bks_write_trampoline(uint8_t code[BKS_TRAMPOLINE_SIZE], uint64_t from, uint64_t slot) {
    uint32_t pages = (uint32_t)((slot >> 12) - (from >> 12));
    const uint32_t words[] = {
        0x90000010 | (pages & 3) << 29 | (pages >> 2 & 0x7ffff) << 5, /* adrp x16, slot */
        0xf9400210 | (uint32_t)(slot & 0xfff) >> 3 << 10,             /* ldr x16, [x16, low bits] */
        BR_X16, 0xd4200000};                                          /* brk 0 */
    memcpy(code, words, sizeof words);
}
