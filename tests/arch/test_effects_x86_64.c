/* What the classifier says of instructions, as the assembler encodes them. */
#include "arch/effect.h"
#include "support/unit.h"

#define ASSEMBLE(text)                                                                             \
    __extension__({                                                                                \
        const uint8_t *start, *end;                                                                \
        __asm__(".pushsection .rodata\n1: " text "\n2: .popsection\n"                              \
                "lea 1b(%%rip), %0; lea 2b(%%rip), %1"                                             \
                : "=r"(start), "=r"(end));                                                         \
        (bks_span){start, (size_t)(end - start)};                                                  \
    })

enum { NONE = BKS_NO_SLOT, SP = BKS_X86_RSP, FP = BKS_X86_RBP, RBX = BKS_X86_RBX };

static void check(const char *text, bks_span code, bks_effect expected) {
    bks_effect e;
    if (!bks_x86_classify(code, &e) || e.length != code.size || e.kind != expected.kind ||
        e.reg != expected.reg || e.other != expected.other || e.offset != expected.offset)
        fail_msg("%s is classified wrongly", text);
    code.size--;
    assert_false(bks_x86_classify(code, &e));
}

#define CHECK(text, kind, reg, other, offset)                                                      \
    check(text, ASSEMBLE(text), (bks_effect){BKS_EFFECT_##kind, 0, reg, other, offset})

TEST(instructions_on_the_frame) {
    CHECK("push %%rbp", PUSH, FP, NONE, 8);
    CHECK("push %%r13", PUSH, BKS_X86_R13, NONE, 8);
    CHECK("pushq 8(%%rax)", PUSH, NONE, NONE, 8);
    CHECK("pop %%rcx", POP, BKS_X86_RCX, NONE, 8);
    CHECK("pop %%bx", OVERWRITE, SP, RBX, 0);
    CHECK("mov %%rsp, %%rbp", SET, FP, SP, 0);
    CHECK(".byte 0x48, 0x8b, 0xec", SET, FP, SP, 0); /* the same, as Microsoft encodes it */
    CHECK("mov %%esp, %%ebp", OVERWRITE, FP, NONE, 0);
    CHECK("sub $0x1000, %%rsp", SET, SP, SP, -0x1000);
    CHECK("add $-128, %%rsp", SET, SP, SP, -128);
    CHECK("lea -40(%%rbp), %%rsp", SET, SP, FP, -40);
    CHECK("lea 8(%%rbp, %%rax), %%rsp", SET, SP, NONE, 8);
    CHECK("and $-32, %%rsp", OVERWRITE, SP, NONE, 0);
    CHECK("sub %%rax, %%rsp", OVERWRITE, SP, NONE, 0);
    CHECK("xchg %%rsp, (%%rbx)", OVERWRITE, SP, NONE, 0);
    CHECK("cmp $8, %%rsp", OTHER, NONE, NONE, 0);
    CHECK("mov %%rbx, 16(%%rsp)", STORE, RBX, SP, 16);
    CHECK("mov -8(%%rbp), %%rbx", LOAD, RBX, FP, -8);
    CHECK("leave", LEAVE, NONE, NONE, 0);
}

TEST(instructions_on_the_flow) {
    CHECK("endbr64", LANDING, NONE, NONE, 0);
    CHECK("nopw %%cs:512(%%rax, %%rax)", NOP, NONE, NONE, 0);
    CHECK("pause", OTHER, NONE, NONE, 0);
    CHECK("rep ret", RETURN, NONE, NONE, 0);
    CHECK("call .", CALL, NONE, NONE, -5);
    CHECK("jmp .", JUMP, NONE, NONE, -2);
    CHECK("jne . + 1006", BRANCH, NONE, NONE, 1000);
    CHECK("call *%%r11", INDIRECT_CALL, NONE, NONE, 0);
    CHECK("jmp *8(%%rip)", INDIRECT_JUMP, NONE, NONE, 0);
    CHECK("ud2", TRAP, NONE, NONE, 0);
}

static void check_prologue(const bks_cpu *cpu, bks_span code, unsigned saved, unsigned linked) {
    bks_prologue found = bks_match_prologue(cpu, code);
    assert_int_equal(found.saved, saved);
    assert_int_equal(found.linked, linked);
}

TEST(prologues) {
    const bks_cpu *x86 = &bks_cpu_x86_64;
    check_prologue(x86, ASSEMBLE("push %%rbp; mov %%rsp, %%rbp"), 1, 4);
    check_prologue(x86, ASSEMBLE("endbr64; push %%rbp; mov %%rsp, %%rbp"), 5, 8);
    check_prologue(x86, ASSEMBLE("push %%rbp; mov %%rdi, %%rbp"), 1, 0);
    check_prologue(x86, ASSEMBLE("push %%rbx; mov %%rsp, %%rbp"), 0, 0);
    /* stp x29, x30, [sp, #-16]! or #-32; mov x29, sp */
    static const uint32_t arm[][2] = {{0xa9bf7bfd, 0x910003fd}, {0xa9be7bfd, 0x910003fd}};
    check_prologue(&bks_cpu_aarch64, (bks_span){(const uint8_t *)arm[0], sizeof *arm}, 4, 8);
    check_prologue(&bks_cpu_aarch64, (bks_span){(const uint8_t *)arm[1], sizeof *arm}, 0, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(instructions_on_the_frame),
                                       cmocka_unit_test(instructions_on_the_flow),
                                       cmocka_unit_test(prologues)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
