/* The groups and fields are those of the Arm architecture manual's index by encoding. */
#include "arch/effect.h"
#include "arch/sites.h"

enum { WORD = 8, SP_OR_ZERO = 31, NONE = BKS_NO_SLOT, FIRST_KEPT_VECTOR = 8, KEPT_VECTORS = 8 };

static uint32_t field(uint32_t in, unsigned low, unsigned count) {
    return in >> low & ((1U << count) - 1);
}

static int64_t signed_field(uint32_t in, unsigned low, unsigned count) {
    int64_t sign = (int64_t)1 << (count - 1);
    return (field(in, low, count) ^ sign) - sign;
}

static bool matches(uint32_t in, uint32_t mask, uint32_t bits) { return (in & mask) == bits; }
static bool is_wide(uint32_t in) { return in >> 31; }

/* Number 31 is the SP in some fields, and zero in the others. */
static unsigned reg_or_sp(uint32_t in, unsigned low) { return field(in, low, 5); }

static unsigned reg_or_zero(uint32_t in, unsigned low) {
    return field(in, low, 5) == SP_OR_ZERO ? NONE : field(in, low, 5);
}

static unsigned vector(uint32_t in, unsigned low) {
    unsigned index = field(in, low, 5) - FIRST_KEPT_VECTOR;
    return index < KEPT_VECTORS ? BKS_ARM_PC + 1 + index : NONE;
}

static uint64_t bit_of(unsigned slot) { return slot == NONE ? 0 : BKS_BIT(slot); }

static bks_effect writes(uint64_t slots) {
    bks_effect e = bks_effect_of(BKS_EFFECT_OTHER, NONE, NONE, 0);
    e.written = slots;
    return e;
}

static bks_effect writes_result(uint32_t in) { return writes(bit_of(reg_or_zero(in, 0))); }

static bks_effect relative(bks_effect_kind kind, int64_t bytes) {
    return bks_effect_of(kind, NONE, NONE, bytes - BKS_A64_SIZE);
}

static bks_effect reference(int64_t bytes, uint64_t written) {
    bks_effect e = relative(BKS_EFFECT_REFERENCE, bytes);
    e.written = written;
    return e;
}

static bks_effect of_move_wide(uint32_t in) {
    enum { INVERTED = 0, KEEPING = 3 };
    unsigned reg = reg_or_zero(in, 0);
    unsigned shift = 16 * field(in, 21, 2);
    uint64_t value = (uint64_t)field(in, 5, 16) << shift;
    if (reg == NONE || (field(in, 29, 2) == KEEPING && shift != 16))
        return writes_result(in);
    if (field(in, 29, 2) == KEEPING)
        return bks_effect_of(BKS_EFFECT_INSERT, reg, NONE, (int64_t)value);
    if (field(in, 29, 2) == INVERTED)
        value = is_wide(in) ? ~value : (uint32_t)~value;
    return bks_effect_of(BKS_EFFECT_SET, reg, NONE, (int64_t)value);
}

static bks_effect of_immediate(uint32_t in) {
    enum { ADR = 0, ADR_TOO = 1, ADD = 2, ADD_TAGGED = 3, LOGICAL = 4, MOVE_WIDE = 5, ANDS = 3 };
    bool sets_flags = field(in, 29, 1);
    switch (field(in, 23, 3)) {
    case ADR:
    case ADR_TOO:
        if (is_wide(in)) /* adrp */
            return writes_result(in);
        return reference(signed_field(in, 5, 19) * 4 + field(in, 29, 2),
                         bit_of(reg_or_zero(in, 0)));
    case ADD: {
        unsigned reg = sets_flags ? reg_or_zero(in, 0) : reg_or_sp(in, 0);
        int64_t amount = (int64_t)field(in, 10, 12) << (12 * field(in, 22, 1));
        if (!is_wide(in) || reg == NONE)
            return writes(bit_of(reg));
        return bks_effect_of(BKS_EFFECT_SET, reg, reg_or_sp(in, 5),
                             field(in, 30, 1) ? -amount : amount);
    }
    case ADD_TAGGED:
        return writes(bit_of(reg_or_sp(in, 0)));
    case LOGICAL:
        return field(in, 29, 2) == ANDS ? writes_result(in) : writes(bit_of(reg_or_sp(in, 0)));
    case MOVE_WIDE:
        return of_move_wide(in);
    default:
        return writes_result(in);
    }
}

static bks_effect sum(uint32_t in, unsigned reg, unsigned base) {
    bks_effect e =
        bks_effect_of(field(in, 30, 1) ? BKS_EFFECT_SUBTRACT : BKS_EFFECT_ADD, reg, base, 0);
    e.second = (uint8_t)reg_or_zero(in, 16);
    return reg == NONE ? writes(0) : e;
}

static bks_effect of_registers(uint32_t in) {
    if (matches(in, 0xffe0ffe0, 0xaa0003e0) && reg_or_zero(in, 0) != NONE) /* mov */
        return bks_effect_of(BKS_EFFECT_SET, reg_or_zero(in, 0), reg_or_zero(in, 16), 0);
    if (matches(in, 0xffe0ffff, 0xeb2063ff)) /* cmp sp, xN */
        return bks_effect_of(BKS_EFFECT_COMPARE, reg_or_zero(in, 16), NONE, 0);
    if (matches(in, 0xbfe0fc00, 0x8b206000)) /* add or sub that may name the SP */
        return sum(in, reg_or_sp(in, 0), reg_or_sp(in, 5));
    if (matches(in, 0xbfe0fc00, 0x8b000000)) /* and that may not */
        return sum(in, reg_or_zero(in, 0), reg_or_zero(in, 5));
    if (matches(in, 0x3fe00000, 0x0b200000) || matches(in, 0xffe0fc00, 0x9ac01000)) /* or irg */
        return writes(bit_of(reg_or_sp(in, 0)));
    if (matches(in, 0x1fe00000, 0x1a400000)) /* ccmp */
        return writes(0);
    return writes_result(in);
}

static bks_effect of_hint(uint32_t in) {
    enum { NOP = 0, XPACLRI = 7, PACIA1716 = 8, AUTIB1716 = 14, PACIAZ = 24, AUTIBSP = 31 };
    enum { B_KEY = 2, CHKFEAT = 40 };
    unsigned number = field(in, 5, 7);
    if (number == NOP)
        return bks_effect_of(BKS_EFFECT_NOP, NONE, NONE, 0);
    if (number >= PACIAZ && number <= AUTIBSP)
        return bks_effect_of(BKS_EFFECT_SIGN, NONE, NONE, (number & B_KEY) != 0);
    if (number >= PACIA1716 && number <= AUTIB1716)
        return writes(BKS_BIT(17));
    if (number == CHKFEAT)
        return writes(BKS_BIT(16));
    return writes(number == XPACLRI ? BKS_BIT(BKS_ARM_LR) : 0);
}

static bks_effect of_branch_to_register(uint32_t in) {
    enum { BR = 0, BLR = 1, RET = 2 };
    bool is_authenticated = field(in, 11, 1);
    switch (field(in, 21, 3)) {
    case BR:
        return bks_effect_of(BKS_EFFECT_INDIRECT_JUMP, reg_or_zero(in, 5), NONE, 0);
    case BLR:
        return bks_effect_of(BKS_EFFECT_INDIRECT_CALL, NONE, NONE, 0);
    case RET:
        return bks_effect_of(BKS_EFFECT_RETURN, is_authenticated ? BKS_ARM_LR : reg_or_zero(in, 5),
                             NONE, 0);
    default: /* eret */
        return bks_effect_of(BKS_EFFECT_TRAP, NONE, NONE, 0);
    }
}

static bks_effect of_flow_or_system(uint32_t in) {
    enum { EQ = 0, NE = 1, ALWAYS = 14 };
    if (matches(in, 0x7c000000, 0x14000000))
        return relative(is_wide(in) ? BKS_EFFECT_CALL : BKS_EFFECT_JUMP,
                        4 * signed_field(in, 0, 26));
    if (matches(in, 0x7e000000, 0x34000000)) /* cbz */
        return relative(BKS_EFFECT_BRANCH, 4 * signed_field(in, 5, 19));
    if (matches(in, 0x7e000000, 0x36000000)) /* tbz */
        return relative(BKS_EFFECT_BRANCH, 4 * signed_field(in, 5, 14));
    if (matches(in, 0xff000000, 0x54000000)) {
        unsigned condition = field(in, 0, 4);
        bks_effect e = relative(condition >= ALWAYS ? BKS_EFFECT_JUMP : BKS_EFFECT_BRANCH,
                                4 * signed_field(in, 5, 19));
        if (condition <= NE)
            e.condition = condition == EQ ? BKS_IF_EQUAL : BKS_IF_UNEQUAL;
        return e;
    }
    if (matches(in, 0xfe000000, 0xd6000000))
        return of_branch_to_register(in);
    if (matches(in, 0xfffff01f, 0xd503201f))
        return of_hint(in);
    if (matches(in, 0xffe00000, 0xd4000000)) /* svc, hvc, smc */
        return writes(BKS_BIT(0) | BKS_BIT(1));
    if (matches(in, 0xffe00000, 0xd4200000)) /* brk */
        return bks_effect_of(BKS_EFFECT_BREAKPOINT, NONE, NONE, 0);
    if (matches(in, 0xffe00000, 0xd5200000)) /* mrs, sysl */
        return writes_result(in);
    if (matches(in, 0xffe00000, 0xd5000000))
        return writes(0);
    return bks_effect_of(BKS_EFFECT_TRAP, NONE, NONE, 0);
}

enum { POST_INDEX = 1, PRE_INDEX = 3 };

/* What is narrower than a word carries no register that can be followed. */
static bks_effect transfer(uint32_t in, bool loads, bool is_pair, unsigned width, int64_t offset,
                           unsigned mode) {
    bool is_vector = field(in, 26, 1);
    unsigned first = is_vector ? vector(in, 0) : reg_or_zero(in, 0);
    unsigned second = is_vector ? vector(in, 10) : reg_or_zero(in, 10);
    bks_effect e = bks_effect_of(loads ? BKS_EFFECT_LOAD : BKS_EFFECT_STORE, NONE, reg_or_sp(in, 5),
                                 mode == POST_INDEX ? 0 : offset);
    e.width = (uint8_t)width;
    if (width >= WORD) {
        e.reg = (uint8_t)first;
        e.second = (uint8_t)(is_pair ? second : NONE);
    } else if (loads && !is_vector) {
        e.written = bit_of(first) | (is_pair ? bit_of(second) : 0);
    }
    if (mode == POST_INDEX || mode == PRE_INDEX) {
        e.moved = e.base;
        e.step = (int32_t)offset;
    }
    return e;
}

static bks_effect of_pair(uint32_t in) {
    enum { TAGGED = 1, TAG_GRANULE = 16 };
    unsigned size = field(in, 30, 2);
    bool is_vector = field(in, 26, 1);
    bool loads = field(in, 22, 1);
    unsigned width = 4U << (is_vector ? size : size / 2);
    unsigned scale = !is_vector && !loads && size == TAGGED ? TAG_GRANULE : width;
    return transfer(in, loads, true, width, signed_field(in, 15, 7) * scale, field(in, 23, 2));
}

static bks_effect of_single(uint32_t in) {
    enum { REGISTER_OFFSET = 2, PREFETCH = 2 };
    bool is_vector = field(in, 26, 1);
    unsigned operation = field(in, 22, 2);
    unsigned width = is_vector && operation >= 2 ? 16 : 1U << field(in, 30, 2);
    bool loads = is_vector ? operation & 1U : operation != 0;
    unsigned mode = field(in, 10, 2);
    if (!field(in, 24, 1) && field(in, 21, 1) && mode != REGISTER_OFFSET) { /* atomics; ldraa */
        bool moves_base = mode == PRE_INDEX;
        return writes(bit_of(reg_or_zero(in, 0)) | (moves_base ? bit_of(reg_or_sp(in, 5)) : 0));
    }
    if (!is_vector && width == WORD && operation == PREFETCH)
        return writes(0);
    if (field(in, 24, 1))
        return transfer(in, loads, false, width, (int64_t)field(in, 10, 12) * width, 0);
    if (field(in, 21, 1))
        return loads && !is_vector ? writes_result(in) : writes(0);
    return transfer(in, loads, false, width, signed_field(in, 12, 9), mode);
}

static bks_effect of_exclusive(uint32_t in) {
    bool is_ordered = field(in, 23, 1);
    bool loads = field(in, 22, 1);
    bool is_pair = field(in, 21, 1);
    uint64_t status = bit_of(reg_or_zero(in, 16));
    if (is_pair && is_ordered) /* cas */
        return writes(status);
    if (is_pair && !is_wide(in)) /* casp */
        return writes((status | status << 1) & ~BKS_BIT(BKS_ARM_SP));
    if (loads)
        return writes(bit_of(reg_or_zero(in, 0)) | (is_pair ? bit_of(reg_or_zero(in, 10)) : 0));
    return writes(is_ordered ? 0 : status);
}

static bks_effect of_memory(uint32_t in) {
    bool is_vector = field(in, 26, 1);
    uint64_t result = bit_of(reg_or_zero(in, 0));
    uint64_t base = bit_of(reg_or_sp(in, 5));
    if (matches(in, 0x38000000, 0x28000000))
        return of_pair(in);
    if (matches(in, 0x38000000, 0x38000000))
        return of_single(in);
    if (matches(in, 0x3b000000, 0x18000000)) /* from a literal; size 3 is a prefetch */
        return reference(4 * signed_field(in, 5, 19), is_vector || in >> 30 == 3 ? 0 : result);
    if (matches(in, 0x3f000000, 0x08000000))
        return of_exclusive(in);
    if (matches(in, 0xbe000000, 0x0c000000)) /* ld1, st1 and kin */
        return writes(field(in, 23, 1) ? base : 0);
    if (matches(in, 0xff200000, 0xd9200000)) /* tags */
        return field(in, 10, 2) ? writes(field(in, 10, 1) ? base : 0) : writes(result);
    if (matches(in, 0x3f200c00, 0x19000000)) /* ldapur, stlur */
        return writes(field(in, 22, 2) ? result : 0);
    return writes(result | base | bit_of(reg_or_zero(in, 16))); /* cpy, set, and what is newer */
}

static bks_effect of_vectors(uint32_t in) {
    /* Of the conversions, those from a general register are scvtf, ucvtf and fmov. */
    enum { FROM_GENERAL = 1 << 2 | 1 << 3 | 1 << 7 };
    bool converts = matches(in, 0x5f20fc00, 0x1e200000) || matches(in, 0x5f200000, 0x1e000000);
    if (converts && !(FROM_GENERAL >> field(in, 16, 3) & 1))
        return writes_result(in);
    return matches(in, 0xbfe0ec00, 0x0e002c00) ? writes_result(in) : writes(0); /* smov, umov */
}

static bks_effect of_scalable(uint32_t in) {
    if (matches(in, 0xffa0f000, 0x04205000)) /* addvl, addpl */
        return writes(bit_of(reg_or_sp(in, 0)));
    bool is_scalar = matches(in, 0xffa0f000, 0x04a05000) || /* rdvl */
                     matches(in, 0xff20e000, 0x0420e000) || /* cntb, incb and kin */
                     matches(in, 0xff2ee000, 0x0520a000) || /* lasta, clasta */
                     matches(in, 0xff38c000, 0x25208000) || /* cntp */
                     matches(in, 0xff38f800, 0x25288800);   /* incp and kin */
    return is_scalar ? writes_result(in) : writes(0);
}

BKS_FLATTEN bool bks_aarch64_classify(bks_span code, bks_effect *effect) {
    enum { RESERVED = 0, SCALABLE = 2 };
    uint32_t in;
    if (!bks_span_copy(code, 0, &in, sizeof in))
        return false;
    unsigned group = field(in, 25, 4);
    if (matches(group, 0xe, 0x8))
        *effect = of_immediate(in);
    else if (matches(group, 0xe, 0xa))
        *effect = of_flow_or_system(in);
    else if (matches(group, 0x5, 0x4))
        *effect = of_memory(in);
    else if (matches(group, 0x7, 0x5))
        *effect = of_registers(in);
    else if (matches(group, 0x7, 0x7))
        *effect = of_vectors(in);
    else if (group == SCALABLE)
        *effect = of_scalable(in);
    else if (group == RESERVED && is_wide(in)) /* matrices */
        *effect = writes(0);
    else if (in >> 16 == 0) /* udf */
        *effect = bks_effect_of(BKS_EFFECT_TRAP, NONE, NONE, 0);
    else
        return false;
    effect->length = sizeof in;
    return true;
}
