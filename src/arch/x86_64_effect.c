#include "arch/x86_64_decode.h"

enum {
    OP_LAST_ARITHMETIC = 0x3f,
    OP_PUSH = 0x50,
    OP_POP = 0x58,
    OP_PUSH_LONG = 0x68,
    OP_PUSH_BYTE = 0x6a,
    OP_BRANCH_SHORT = 0x70,
    OP_GROUP_1_LONG = 0x81,
    OP_GROUP_1_BYTE = 0x83,
    OP_EXCHANGE = 0x87,
    OP_STORE = 0x89,
    OP_LOAD = 0x8b,
    OP_LEA = 0x8d,
    OP_POP_MEMORY = 0x8f,
    OP_NOP = 0x90,
    OP_PUSH_FLAGS = 0x9c,
    OP_POP_FLAGS = 0x9d,
    OP_CONSTANT = 0xb8,
    OP_RETURN_AND_DROP = 0xc2,
    OP_RETURN = 0xc3,
    OP_LEAVE = 0xc9,
    OP_BREAKPOINT = 0xcc,
    OP_CALL = 0xe8,
    OP_JUMP_LONG = 0xe9,
    OP_JUMP_SHORT = 0xeb,
    OP_HALT = 0xf4,
    OP_GROUP_5 = 0xff,
    OP_UNDEFINED = BKS_X86_MAP_0F | 0x0b,
    OP_HINT = BKS_X86_MAP_0F | 0x1e,
    OP_NOP_LONG = BKS_X86_MAP_0F | 0x1f,
    OP_BRANCH_LONG = BKS_X86_MAP_0F | 0x80
};
enum { GROUP_1_ADD = 0, GROUP_1_SUBTRACT = 5, GROUP_1_COMPARE = 7 };
enum { GROUP_5_CALL = 2, GROUP_5_JUMP = 4, GROUP_5_PUSH = 6 };
enum { ENDBR64_REG = 7, ENDBR64_BASE = 2, WORD = 8, NONE = BKS_X86_NO_BASE };

static uint8_t slot_of(unsigned number) {
    return number == NONE ? BKS_NO_SLOT : bks_x86_slot(number);
}

static bks_effect on(bks_effect_kind kind, unsigned reg, unsigned other, int64_t offset) {
    return (bks_effect){kind, 0, slot_of(reg), slot_of(other), offset};
}

static bks_effect plain(bks_effect_kind kind) { return on(kind, NONE, NONE, 0); }

/* Only whole registers can be followed. */
static bks_effect assignment(const bks_x86_instruction *in, bks_effect_kind kind, unsigned reg,
                             unsigned other, int64_t offset) {
    return in->is_wide ? on(kind, reg, other, offset) : on(BKS_EFFECT_OVERWRITE, reg, NONE, 0);
}

static bks_effect of_group_1(const bks_x86_instruction *in) {
    if (!in->is_direct)
        return plain(BKS_EFFECT_OTHER);
    switch (in->reg & 7U) {
    case GROUP_1_ADD:
        return assignment(in, BKS_EFFECT_SET, in->base, in->base, in->immediate);
    case GROUP_1_SUBTRACT:
        return assignment(in, BKS_EFFECT_SET, in->base, in->base, -in->immediate);
    case GROUP_1_COMPARE:
        return plain(BKS_EFFECT_OTHER);
    default:
        return on(BKS_EFFECT_OVERWRITE, in->base, NONE, 0);
    }
}

static bks_effect of_group_5(const bks_x86_instruction *in) {
    switch (in->reg & 7U) {
    case GROUP_5_CALL:
        return plain(BKS_EFFECT_INDIRECT_CALL);
    case GROUP_5_JUMP:
        return plain(BKS_EFFECT_INDIRECT_JUMP);
    case GROUP_5_PUSH:
        return on(BKS_EFFECT_PUSH, NONE, NONE, WORD);
    default:
        return plain(BKS_EFFECT_OTHER);
    }
}

/* The opcodes that come in runs, with a register or a condition in their low bits. */
static bks_effect of_run(const bks_x86_instruction *in) {
    enum { TO_OPERAND = 1, TO_REGISTER = 3 };
    unsigned run = in->opcode & ~7U;
    bool is_arithmetic = in->opcode <= OP_LAST_ARITHMETIC && run >> 3 != GROUP_1_COMPARE;
    if ((run & ~8U) == OP_BRANCH_SHORT || (run & ~8U) == OP_BRANCH_LONG)
        return on(BKS_EFFECT_BRANCH, NONE, NONE, in->immediate);
    if (run == OP_PUSH || run == OP_POP)
        return on(run == OP_PUSH ? BKS_EFFECT_PUSH : BKS_EFFECT_POP, in->reg, NONE, WORD);
    if (run == OP_CONSTANT || (is_arithmetic && in->opcode - run == TO_REGISTER))
        return on(BKS_EFFECT_OVERWRITE, in->reg, NONE, 0);
    if (is_arithmetic && in->opcode - run == TO_OPERAND && in->is_direct)
        return on(BKS_EFFECT_OVERWRITE, in->base, NONE, 0);
    return plain(BKS_EFFECT_OTHER);
}

static bks_effect of_opcode(const bks_x86_instruction *in) {
    switch (in->opcode) {
    case OP_RETURN:
    case OP_RETURN_AND_DROP:
        return plain(BKS_EFFECT_RETURN);
    case OP_CALL:
        return on(BKS_EFFECT_CALL, NONE, NONE, in->immediate);
    case OP_JUMP_LONG:
    case OP_JUMP_SHORT:
        return on(BKS_EFFECT_JUMP, NONE, NONE, in->immediate);
    case OP_BREAKPOINT:
    case OP_HALT:
    case OP_UNDEFINED:
        return plain(BKS_EFFECT_TRAP);
    case OP_LEAVE:
        return plain(BKS_EFFECT_LEAVE);
    case OP_PUSH_LONG:
    case OP_PUSH_BYTE:
    case OP_PUSH_FLAGS:
        return on(BKS_EFFECT_PUSH, NONE, NONE, WORD);
    case OP_POP_MEMORY:
    case OP_POP_FLAGS:
        return on(BKS_EFFECT_POP, NONE, NONE, WORD);
    case OP_GROUP_1_BYTE:
    case OP_GROUP_1_LONG:
        return of_group_1(in);
    case OP_GROUP_5:
        return of_group_5(in);
    case OP_LEA:
        return assignment(in, BKS_EFFECT_SET, in->reg, in->base, in->displacement);
    case OP_LOAD:
        return assignment(in, in->is_direct ? BKS_EFFECT_SET : BKS_EFFECT_LOAD, in->reg, in->base,
                          in->displacement);
    case OP_STORE:
        if (in->is_direct)
            return assignment(in, BKS_EFFECT_SET, in->base, in->reg, 0);
        return on(in->is_wide ? BKS_EFFECT_STORE : BKS_EFFECT_OTHER, in->reg, in->base,
                  in->displacement);
    case OP_EXCHANGE:
        return on(BKS_EFFECT_OVERWRITE, in->reg, in->is_direct ? in->base : NONE, 0);
    case OP_NOP: /* with REX.B it exchanges r8 */
        return plain(in->reg || in->has_rep ? BKS_EFFECT_OTHER : BKS_EFFECT_NOP);
    case OP_NOP_LONG:
        return plain(BKS_EFFECT_NOP);
    case OP_HINT:
        return plain(in->has_rep && in->is_direct && in->reg == ENDBR64_REG &&
                             in->base == ENDBR64_BASE
                         ? BKS_EFFECT_LANDING
                         : BKS_EFFECT_OTHER);
    default:
        return of_run(in);
    }
}

bks_effect bks_x86_effect(const bks_x86_instruction *instruction) {
    bks_effect effect = of_opcode(instruction);
    if (instruction->is_short && (effect.kind == BKS_EFFECT_PUSH || effect.kind == BKS_EFFECT_POP))
        effect = (bks_effect){BKS_EFFECT_OVERWRITE, 0, BKS_X86_RSP, effect.reg, 0};
    effect.length = (uint8_t)instruction->length;
    return effect;
}

bool bks_x86_classify(bks_span code, bks_effect *effect) {
    bks_x86_instruction instruction;
    if (!bks_x86_decode(code, &instruction))
        return false;
    *effect = bks_x86_effect(&instruction);
    return true;
}
