/* Splits x86-64 code into instructions, without knowing what most of them do. */
#ifndef BKS_ARCH_X86_64_DECODE_H
#define BKS_ARCH_X86_64_DECODE_H

#include "arch/effect.h"

enum { BKS_X86_LONGEST_INSTRUCTION = 15, BKS_X86_NO_BASE = 16 };
enum { BKS_X86_MAP_0F = 0x100, BKS_X86_MAP_OTHER = 0x200 };

/* Registers go by their numbers in the encoding, not by DWARF's. */
typedef struct bks_x86_instruction {
    unsigned length;
    unsigned opcode;     /* plus BKS_X86_MAP_*; vector encodings all count as OTHER */
    bool is_wide;        /* REX.W */
    bool is_short;       /* the operands have 16 bits */
    bool has_rep;        /* the prefix that also makes pause and endbr64 out of nops */
    bool is_pc_relative; /* the second operand is memory at `displacement` from the next PC */
    bool is_direct;      /* the second operand is the register `base`, not memory */
    uint8_t reg;         /* of the ModRM byte, or else of the opcode's low bits */
    uint8_t base;        /* BKS_X86_NO_BASE unless it is a register plus `displacement` */
    int64_t displacement, immediate;
} bks_x86_instruction;

/* Returns false if the bytes are too few or are no instruction. */
bool bks_x86_decode(bks_span code, bks_x86_instruction *instruction);

bks_effect bks_x86_effect(const bks_x86_instruction *instruction);

/* The slot of a register of the encoding. */
static inline uint8_t bks_x86_slot(unsigned number) {
    static const uint8_t low[] = {BKS_X86_RAX, BKS_X86_RCX, BKS_X86_RDX, BKS_X86_RBX,
                                  BKS_X86_RSP, BKS_X86_RBP, BKS_X86_RSI, BKS_X86_RDI};
    return number < BKS_COUNT(low) ? low[number] : (uint8_t)number;
}

#endif
