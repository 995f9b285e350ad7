#include "target/elf/registers.h"

#include "arch/cpu.h"

enum { X86_WORDS = 27, X86_FS_BASE = 21, AARCH64_WORDS = 34 };

/* The word of each DWARF register. AArch64 has them in DWARF's order. */
static const uint8_t x86_words[] = {
    [BKS_X86_R15] = 0,  [BKS_X86_R14] = 1,  [BKS_X86_R13] = 2,  [BKS_X86_R12] = 3,
    [BKS_X86_RBP] = 4,  [BKS_X86_RBX] = 5,  [BKS_X86_R11] = 6,  [BKS_X86_R10] = 7,
    [BKS_X86_R9] = 8,   [BKS_X86_R8] = 9,   [BKS_X86_RAX] = 10, [BKS_X86_RCX] = 11,
    [BKS_X86_RDX] = 12, [BKS_X86_RSI] = 13, [BKS_X86_RDI] = 14, [BKS_X86_RIP] = 16,
    [BKS_X86_RSP] = 19};

bool bks_take_register_set(bks_arch arch, bks_span set, bks_user_thread *thread) {
    bool is_x86 = arch == BKS_ARCH_X86_64;
    uint64_t words[BKS_REGISTER_SET_WORDS];
    if (!bks_span_copy(set, 0, words, (is_x86 ? X86_WORDS : AARCH64_WORDS) * sizeof *words))
        return false;
    bks_registers *registers = &thread->thread.registers;
    unsigned count = bks_cpu_for(arch, false)->general_count;
    for (unsigned i = 0; i < count; i++)
        registers->value[i] = words[is_x86 ? x86_words[i] : i];
    registers->known = BKS_BIT(count) - 1;
    if (is_x86)
        thread->thread_pointer = words[X86_FS_BASE];
    return true;
}
