#include "arch/cpu.h"
#include "arch/effect.h"
#include "arch/stubs.h"

static const char *const general_names[] = {"rax", "rdx", "rcx", "rbx", "rsi", "rdi",
                                            "rbp", "rsp", "r8",  "r9",  "r10", "r11",
                                            "r12", "r13", "r14", "r15", "rip"};

static const char *const vector_names[] = {"xmm0",  "xmm1",  "xmm2",  "xmm3", "xmm4",  "xmm5",
                                           "xmm6",  "xmm7",  "xmm8",  "xmm9", "xmm10", "xmm11",
                                           "xmm12", "xmm13", "xmm14", "xmm15"};

/* The offset of uc_mcontext.gregs[index]. */
#define GREG(index) (40 + 8 * (index))

static const uint16_t context_offsets[] = {
    [BKS_X86_R8] = GREG(0),   [BKS_X86_R9] = GREG(1),   [BKS_X86_R10] = GREG(2),
    [BKS_X86_R11] = GREG(3),  [BKS_X86_R12] = GREG(4),  [BKS_X86_R13] = GREG(5),
    [BKS_X86_R14] = GREG(6),  [BKS_X86_R15] = GREG(7),  [BKS_X86_RDI] = GREG(8),
    [BKS_X86_RSI] = GREG(9),  [BKS_X86_RBP] = GREG(10), [BKS_X86_RBX] = GREG(11),
    [BKS_X86_RDX] = GREG(12), [BKS_X86_RAX] = GREG(13), [BKS_X86_RCX] = GREG(14),
    [BKS_X86_RSP] = GREG(15), [BKS_X86_RIP] = GREG(16),
};

#define X86_64_FIELDS                                                                              \
    .arch = BKS_ARCH_X86_64, .name = "x86_64", .elf_machine = 62, .pc = BKS_X86_RIP,               \
    .sp = BKS_X86_RSP, .fp = BKS_X86_RBP, .return_slot = BKS_X86_RIP, .call_push = 8,              \
    .general_count = 17, .vector_first = BKS_X86_XMM0, .vector_count = 16,                         \
    .slotted_first = BKS_X86_XMM0, .slotted_count = 16, .general_names = general_names,            \
    .vector_names = vector_names, .context_offsets = context_offsets,                              \
    .known_code = &bks_x86_64_known_code, .classify = bks_x86_classify

#define ALWAYS_PRESERVED                                                                           \
    (BKS_BIT(BKS_X86_RBX) | BKS_BIT(BKS_X86_RBP) | BKS_BIT(BKS_X86_R12) | BKS_BIT(BKS_X86_R13) |   \
     BKS_BIT(BKS_X86_R14) | BKS_BIT(BKS_X86_R15))
#define XMM6_TO_XMM15 (UINT64_C(0x3ff) << (BKS_X86_XMM0 + 6))

const bks_cpu bks_cpu_x86_64 = {X86_64_FIELDS, .preserved = ALWAYS_PRESERVED};

const bks_cpu bks_cpu_win64 = {
    X86_64_FIELDS,
    .preserved = ALWAYS_PRESERVED | BKS_BIT(BKS_X86_RSI) | BKS_BIT(BKS_X86_RDI) | XMM6_TO_XMM15,
};
