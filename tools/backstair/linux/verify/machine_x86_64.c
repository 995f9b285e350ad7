#include "machine.h"

#include <elf.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/compiler.h"

const machine_traits machine = {.pc = 16,
                                .sp = 7,
                                .link = -1,
                                .call_push = 8,
                                .preserved = {3, 6, 12, 13, 14, 15},
                                .preserved_count = 6,
                                .handler_context = 8,
                                .syscall = {0x0f, 0x05},
                                .syscall_size = 2,
                                .vfork = SYS_vfork,
                                .vector_sets = {NT_X86_XSTATE, NT_PRFPREG}};

static bool is_prefix(uint8_t byte) {
    static const uint8_t legacy[] = {0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0xf2, 0xf3};
    bool is_rex = (byte & 0xf0) == 0x40;
    return is_rex || memchr(legacy, byte, sizeof legacy);
}

instruction_kind machine_classify(const uint8_t code[INSTRUCTION_BYTES]) {
    size_t at = 0;
    while (at < INSTRUCTION_BYTES - 2 && is_prefix(code[at]))
        at++;
    unsigned extension = (code[at + 1] >> 3) & 7U;
    if (code[at] == 0xe8 || (code[at] == 0xff && extension == 2))
        return INSTRUCTION_CALL;
    if (code[at] == 0xc3 || code[at] == 0xc2)
        return INSTRUCTION_RETURN;
    if (code[at] == 0xff && extension == 4)
        return INSTRUCTION_INDIRECT_JUMP;
    return code[at] == 0x0f && code[at + 1] == 0x05 ? INSTRUCTION_SYSCALL : INSTRUCTION_OTHER;
}

enum { ALL_KNOWN = (1 << 17) - 1 };

void machine_convert(const struct user_regs_struct *from, bks_registers *to) {
    *to = (bks_registers){ALL_KNOWN,
                          {from->rax, from->rdx, from->rcx, from->rbx, from->rsi, from->rdi,
                           from->rbp, from->rsp, from->r8, from->r9, from->r10, from->r11,
                           from->r12, from->r13, from->r14, from->r15, from->rip}};
}

static const int context_order[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                    REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                    REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};

void machine_convert_context(const ucontext_t *from, bks_registers *to) {
    to->known = ALL_KNOWN;
    for (size_t i = 0; i < BKS_COUNT(context_order); i++)
        to->value[i] = (uint64_t)from->uc_mcontext.gregs[context_order[i]];
}

void machine_fill_context(const bks_registers *from, ucontext_t *to) {
    for (size_t i = 0; i < BKS_COUNT(context_order); i++)
        to->uc_mcontext.gregs[context_order[i]] = (greg_t)from->value[i];
}

/* The stack is aligned to 16 bytes before a call, and so at a landing pad. */
bool machine_at_entry(const bks_registers *registers) {
    return registers->value[machine.sp] % 16 == 8;
}

void machine_prepare_syscall(struct user_regs_struct *registers, uint64_t pc, long number,
                             const uint64_t arguments[CALL_ARGUMENTS]) {
    registers->rip = pc;
    registers->rax = (uint64_t)number;
    registers->orig_rax = UINT64_MAX; /* no interrupted call is to be restarted here */
    registers->rdi = arguments[0];
    registers->rsi = arguments[1];
    registers->rdx = arguments[2];
    registers->r10 = arguments[3];
    registers->r8 = arguments[4];
    registers->r9 = arguments[5];
}

void machine_prepare_call(struct user_regs_struct *registers, uint64_t function, uint64_t sp,
                          uint64_t return_address, const uint64_t arguments[CALL_ARGUMENTS]) {
    enum { TRAP_FLAG = 0x100, DIRECTION_FLAG = 0x400, ALIGNMENT_CHECK = 0x40000 };
    (void)return_address;
    machine_prepare_syscall(registers, function, 0, arguments);
    registers->rcx = arguments[3];
    registers->rsp = sp;
    registers->eflags &= ~(uint64_t)(TRAP_FLAG | DIRECTION_FLAG | ALIGNMENT_CHECK);
}
