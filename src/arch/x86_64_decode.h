/* Splits x86-64 code into instructions, without knowing what most of them do. */
#ifndef BKS_ARCH_X86_64_DECODE_H
#define BKS_ARCH_X86_64_DECODE_H

#include "arch/effect.h"

enum { BKS_X86_NO_BASE = 16 };
/* A map's number, as VEX, EVEX and XOP give it, lies above the opcode's byte. */
enum { BKS_X86_MAP_0F = 0x100, BKS_X86_MAP_0F38 = 0x200, BKS_X86_MAP_0F3A = 0x300 };
/* The prefix that chooses among the instructions of one opcode, numbered as in VEX. */
enum { BKS_X86_NO_PREFIX, BKS_X86_66, BKS_X86_F3, BKS_X86_F2 };
enum { BKS_X86_LEGACY, BKS_X86_VEX_128, BKS_X86_VEX_256, BKS_X86_EVEX };

/* Registers go by their numbers in the encoding, not by DWARF's. */
typedef struct bks_x86_instruction {
    uint16_t opcode; /* plus BKS_X86_MAP_* */
    uint8_t length;
    uint8_t encoding, prefix;
    bool has_rex;
    bool is_wide;        /* REX.W */
    bool is_short;       /* the operands have 16 bits */
    bool is_pc_relative; /* the second operand is memory at `displacement` from the next PC */
    bool is_direct;      /* the second operand is the register `base`, not memory */
    uint8_t reg;         /* of the ModRM byte, or else of the opcode's low bits */
    uint8_t base;        /* BKS_X86_NO_BASE unless it is a register plus `displacement` */
    uint8_t third;       /* the register that VEX names */
    int32_t displacement;
    int64_t immediate;
} bks_x86_instruction;

/* Returns false if the bytes are too few or are no instruction. */
bool bks_x86_decode(bks_span code, bks_x86_instruction *instruction);

bks_effect bks_x86_effect(const bks_x86_instruction *instruction);

/* The slots of the general registers that it may write, but for the SP of a push, pop, call or
 * return. */
uint64_t bks_x86_written(const bks_x86_instruction *instruction);

/* The slot of a register of the encoding, and BKS_NO_SLOT for BKS_X86_NO_BASE. */
static inline uint8_t bks_x86_slot(unsigned number) {
    static const uint8_t slots[] = {BKS_X86_RAX, BKS_X86_RCX, BKS_X86_RDX, BKS_X86_RBX, BKS_X86_RSP,
                                    BKS_X86_RBP, BKS_X86_RSI, BKS_X86_RDI, BKS_X86_R8,  BKS_X86_R9,
                                    BKS_X86_R10, BKS_X86_R11, BKS_X86_R12, BKS_X86_R13, BKS_X86_R14,
                                    BKS_X86_R15, BKS_NO_SLOT};
    return slots[number];
}

#endif
