#include "machine.h"

#include <elf.h>
#include <limits.h>
#include <string.h>

#include "exclusive_aarch64.h"

enum { SCRATCH = 16, FP = 29, LINK = 30, SP = 31, PC = 32, SYSCALL_NUMBER = 8 };
enum { BRANCH_TYPE = 3 << 10 }; /* in PSTATE: what the next instruction must be a target of */

const machine_traits machine = {.pc = PC,
                                .sp = SP,
                                .link = LINK,
                                .preserved = {19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29},
                                .preserved_count = 11,
                                .handler_context = 128,
                                .syscall = {0x01, 0x00, 0x00, 0xd4},
                                .syscall_size = 4,
                                .vfork = LONG_MAX,
                                .vector_sets = {NT_ARM_SVE, NT_PRFPREG},
                                .raise_fence = exclusive_raise_fence,
                                .lower_fence = exclusive_lower_fence};

instruction_kind machine_classify(const uint8_t code[INSTRUCTION_BYTES]) {
    uint32_t word;
    memcpy(&word, code, sizeof word);
    /* The masks admit the forms that authenticate their target. */
    if ((word & 0xfc000000U) == 0x94000000U || (word & 0xfefff000U) == 0xd63f0000U)
        return INSTRUCTION_CALL;
    if ((word & 0xfffff000U) == 0xd65f0000U)
        return INSTRUCTION_RETURN;
    if ((word & 0xfefff000U) == 0xd61f0000U)
        return INSTRUCTION_INDIRECT_JUMP;
    if (exclusive_is_load(word))
        return INSTRUCTION_LOAD_EXCLUSIVE;
    return (word & 0xffe0001fU) == 0xd4000001U ? INSTRUCTION_SYSCALL : INSTRUCTION_OTHER;
}

static void fill(const void *general, uint64_t sp, uint64_t pc, bks_registers *to) {
    to->known = (UINT64_C(1) << (PC + 1)) - 1;
    memcpy(to->value, general, SP * sizeof(uint64_t));
    to->value[SP] = sp;
    to->value[PC] = pc;
}

void machine_convert(const struct user_regs_struct *from, bks_registers *to) {
    fill(from->regs, from->sp, from->pc, to);
}

void machine_convert_context(const ucontext_t *from, bks_registers *to) {
    fill(from->uc_mcontext.regs, from->uc_mcontext.sp, from->uc_mcontext.pc, to);
}

void machine_fill_context(const bks_registers *from, ucontext_t *to) {
    memcpy(to->uc_mcontext.regs, from->value, SP * sizeof(uint64_t));
    to->uc_mcontext.sp = from->value[SP];
    to->uc_mcontext.pc = from->value[PC];
}

/* longjmp() and the unwinder both arrive through the link register. The loader jumps to _start
 * through x16, with no frame record, and leaves a stale address in the link register. */
bool machine_at_entry(const bks_registers *registers) {
    const uint64_t *value = registers->value;
    return value[LINK] != value[PC] && (value[FP] || value[SCRATCH] != value[PC]);
}

void machine_prepare_syscall(struct user_regs_struct *registers, uint64_t pc, long number,
                             const uint64_t arguments[CALL_ARGUMENTS]) {
    registers->pc = pc;
    registers->regs[SYSCALL_NUMBER] = (uint64_t)number;
    memcpy(registers->regs, arguments, CALL_ARGUMENTS * sizeof *arguments);
    registers->pstate &= ~(uint64_t)BRANCH_TYPE;
}

void machine_prepare_call(struct user_regs_struct *registers, uint64_t function, uint64_t sp,
                          uint64_t return_address, const uint64_t arguments[CALL_ARGUMENTS]) {
    machine_prepare_syscall(registers, function, 0, arguments);
    registers->sp = sp;
    registers->regs[LINK] = return_address;
}
