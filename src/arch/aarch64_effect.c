/* Only the instructions that build a frame record, the return and the nop are told apart. */
#include "arch/effect.h"
#include "arch/sites.h"

#define PAIR_MASK 0xffc003e0U
#define PUSH_PAIR 0xa98003e0U /* stp xA, xB, [sp, #n]! */
#define ADD_MASK 0xffc00000U
#define ADD 0x91000000U /* add xA, xB, #n, where 31 is the SP */
#define RETURN 0xd65f03c0U

enum { WORD = 8, ZERO_REGISTER = 31 };

static uint8_t register_at(uint32_t instruction, unsigned shift) {
    return instruction >> shift & 31U;
}

static uint8_t stored_at(uint32_t instruction, unsigned shift) {
    uint8_t number = register_at(instruction, shift);
    return number == ZERO_REGISTER ? BKS_NO_SLOT : number;
}

bool bks_aarch64_classify(bks_span code, bks_effect *effect) {
    uint32_t in;
    if (!bks_span_copy(code, 0, &in, sizeof in))
        return false;
    *effect = (bks_effect){BKS_EFFECT_OTHER, sizeof in, BKS_NO_SLOT, BKS_NO_SLOT, 0};
    if ((in & PAIR_MASK) == PUSH_PAIR) {
        int64_t words = (int64_t)(in >> 15 & 63U) - (int64_t)(in >> 15 & 64U);
        *effect = (bks_effect){BKS_EFFECT_PUSH, sizeof in, stored_at(in, 0), stored_at(in, 10),
                               -words * WORD};
    } else if ((in & ADD_MASK) == ADD) {
        *effect = (bks_effect){BKS_EFFECT_SET, sizeof in, register_at(in, 0), register_at(in, 5),
                               in >> 10 & 0xfffU};
    } else if (in == RETURN) {
        effect->kind = BKS_EFFECT_RETURN;
    } else if (in == BKS_A64_NOP) {
        effect->kind = BKS_EFFECT_NOP;
    }
    return true;
}
