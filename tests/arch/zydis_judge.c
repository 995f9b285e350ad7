/* Has Zydis judge the x86-64 decoder on random bytes, and on a file's if one is named. Prints each
 * disagreement, and then how many instructions there were. */
#include <Zydis/Zydis.h>

#include "arch/x86_64_decode.h"
#include "os/file.h"
#include "support/random.h"

enum { RANDOM_TRIES = 400000, MOST_PRINTED = 20 };

typedef struct theirs {
    ZydisDecodedInstruction instruction;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
} theirs;

static uint64_t bit_of(unsigned slot) { return slot < BKS_X86_RIP ? BKS_BIT(slot) : 0; }

static unsigned slot_of(ZydisRegister part) {
    ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, part);
    return ZydisRegisterGetClass(whole) == ZYDIS_REGCLASS_GPR64
               ? bks_x86_slot((unsigned)ZydisRegisterGetId(whole))
               : BKS_NO_SLOT;
}

static uint64_t written_by(const theirs *t) {
    uint64_t slots = 0;
    for (const ZydisDecodedOperand *o = t->operands; o < t->operands + t->instruction.operand_count;
         o++)
        if (o->type == ZYDIS_OPERAND_TYPE_REGISTER &&
            (o->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
            slots |= bit_of(slot_of(o->reg.value));
    return slots;
}

static uint64_t changed_by(const bks_effect *e) {
    uint64_t slots = e->written | bit_of(e->moved);
    if ((e->kind >= BKS_EFFECT_SET && e->kind <= BKS_EFFECT_SUBTRACT) || e->kind == BKS_EFFECT_LOAD)
        slots |= bit_of(e->reg);
    if (e->kind == BKS_EFFECT_ENTER)
        slots |= BKS_BIT(BKS_X86_RBP) | BKS_BIT(BKS_X86_RSP);
    return slots;
}

static bool flow_agrees(const theirs *t, const bks_effect *e) {
    const ZydisDecodedOperand *first = t->operands;
    bool is_relative = t->instruction.operand_count &&
                       first->type == ZYDIS_OPERAND_TYPE_IMMEDIATE && first->imm.is_relative;
    bool is_direct = e->kind >= BKS_EFFECT_CALL && e->kind <= BKS_EFFECT_BRANCH;
    if (is_relative != is_direct || (is_direct && first->imm.value.s != e->offset))
        return false;
    if (t->instruction.mnemonic == ZYDIS_MNEMONIC_CALL)
        return bks_effect_is_call(e);
    if (t->instruction.mnemonic == ZYDIS_MNEMONIC_JMP)
        return e->kind == BKS_EFFECT_JUMP || e->kind == BKS_EFFECT_INDIRECT_JUMP;
    return (t->instruction.mnemonic == ZYDIS_MNEMONIC_RET) == (e->kind == BKS_EFFECT_RETURN) ||
           e->kind == BKS_EFFECT_TRAP;
}

static bool access_agrees(const theirs *t, const bks_effect *e) {
    if ((e->kind != BKS_EFFECT_LOAD && e->kind != BKS_EFFECT_STORE) || e->moved != BKS_NO_SLOT)
        return true;
    const ZydisDecodedOperand *o = &t->operands[t->operands->type != ZYDIS_OPERAND_TYPE_MEMORY];
    return o->type == ZYDIS_OPERAND_TYPE_MEMORY && slot_of(o->mem.base) == e->base &&
           o->mem.index == ZYDIS_REGISTER_NONE && o->mem.disp.value == e->offset;
}

static const char *disagreement(const theirs *t, bks_span code) {
    bks_effect e;
    if (!bks_x86_classify(code, &e) || e.length != t->instruction.length)
        return "length";
    if (bks_x86_classify((bks_span){code.data, e.length - 1U}, &(bks_effect){0}))
        return "cut";
    if (!flow_agrees(t, &e))
        return "flow";
    if (e.kind >= BKS_EFFECT_CALL && e.kind != BKS_EFFECT_BRANCH)
        return NULL;
    /* The kernel's way into and out of an interrupt leaves the SP as it was. */
    uint64_t written = written_by(t), changed = changed_by(&e);
    if (t->instruction.meta.category == ZYDIS_CATEGORY_INTERRUPT ||
        t->instruction.meta.category == ZYDIS_CATEGORY_UINTR)
        written &= ~BKS_BIT(BKS_X86_RSP);
    if (written & ~changed)
        return "written";
    if (changed & ~written & (BKS_BIT(BKS_X86_RSP) | BKS_BIT(BKS_X86_RBP)) &&
        t->instruction.encoding == ZYDIS_INSTRUCTION_ENCODING_LEGACY &&
        t->instruction.opcode_map == 0)
        return "not written";
    return access_agrees(t, &e) ? NULL : "access";
}

static unsigned long judged, wrong;

static size_t judge(const ZydisDecoder *decoder, bks_span code) {
    theirs t;
    if (!ZYAN_SUCCESS(
            ZydisDecoderDecodeFull(decoder, code.data, code.size, &t.instruction, t.operands)) ||
        t.instruction.encoding == ZYDIS_INSTRUCTION_ENCODING_MVEX ||
        t.instruction.meta.isa_ext == ZYDIS_ISA_EXT_KNC ||
        t.instruction.meta.isa_ext == ZYDIS_ISA_EXT_KNCV)
        return 1;
    judged++;
    const char *what = disagreement(&t, code);
    if (what && wrong++ < MOST_PRINTED) {
        printf("%s: %s", what, ZydisMnemonicGetString(t.instruction.mnemonic));
        for (size_t i = 0; i < t.instruction.length; i++)
            printf(" %02x", code.data[i]);
        puts("");
    }
    return t.instruction.length;
}

int main(int argc, char **argv) {
    static const uint8_t leads[] = {0x0f, 0x0f, 0x0f, 0x38, 0x3a, 0x66, 0xf2, 0xf3,
                                    0x48, 0x4d, 0xc4, 0xc5, 0x62, 0x8f, 0xe2, 0xe3};
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    uint64_t seed = 1;
    for (int i = 0; i < RANDOM_TRIES; i++) {
        uint64_t words[2] = {random_next(&seed), random_next(&seed)};
        uint8_t *bytes = (uint8_t *)words;
        for (uint64_t count = random_below(&seed, 4); count-- > 0;)
            bytes[count] = leads[random_below(&seed, sizeof leads)];
        (void)judge(&decoder, (bks_span){bytes, sizeof words});
    }
    bks_span file = {0};
    if (argc > 1 && bks_os_map_file(argv[1], &file, NULL) != BKS_OK)
        return 1;
    for (size_t at = 0; at < file.size;)
        at += judge(&decoder, (bks_span){file.data + at, file.size - at});
    printf("%lu judged, %lu wrong\n", judged, wrong);
    return 0;
}
