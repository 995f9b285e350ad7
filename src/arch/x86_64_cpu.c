#include "arch/table.h"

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

static const uint8_t register_words[] = {
    [BKS_X86_R15] = 0,  [BKS_X86_R14] = 1,  [BKS_X86_R13] = 2,  [BKS_X86_R12] = 3,
    [BKS_X86_RBP] = 4,  [BKS_X86_RBX] = 5,  [BKS_X86_R11] = 6,  [BKS_X86_R10] = 7,
    [BKS_X86_R9] = 8,   [BKS_X86_R8] = 9,   [BKS_X86_RAX] = 10, [BKS_X86_RCX] = 11,
    [BKS_X86_RDX] = 12, [BKS_X86_RSI] = 13, [BKS_X86_RDI] = 14, [BKS_X86_RIP] = 16,
    [BKS_X86_RSP] = 19};

/* Words of user_regs_struct, and system calls. */
enum { WORD_R10 = 7, WORD_RAX = 10, WORD_RDX = 12, WORD_ORIG_RAX = 15, WORD_FS_BASE = 21 };
enum {
    CALL_SEMOP = 65,
    CALL_SIGTIMEDWAIT = 128,
    CALL_SEMTIMEDOP = 220,
    CALL_EPOLL_WAIT = 232,
    CALL_EPOLL_PWAIT = 281,
    CALL_EPOLL_PWAIT2 = 441
};

static bool waits_forever(const uint64_t *words) {
    switch (words[WORD_ORIG_RAX]) {
    case CALL_SEMOP:
        return true;
    case CALL_SIGTIMEDWAIT:
        return !words[WORD_RDX];
    case CALL_SEMTIMEDOP:
    case CALL_EPOLL_PWAIT2:
        return !words[WORD_R10];
    case CALL_EPOLL_WAIT:
    case CALL_EPOLL_PWAIT:
        return (int32_t)words[WORD_R10] < 0;
    default:
        return false;
    }
}

static int interrupted_wait(const uint64_t *words) {
    enum { LINUX_EINTR = 4 };
    return words[WORD_RAX] == (uint64_t)-LINUX_EINTR && waits_forever(words) ? WORD_RAX : -1;
}

static const bks_thread_layout thread = {
    /* word_count */ 27,
    register_words,
    /* read_set */ NULL,
    WORD_FS_BASE,
    /* thread_pointer_note */ 0,
    /* signature_mask_note */ 0,
    {BKS_X86_RDI, BKS_X86_RSI, BKS_X86_RDX, BKS_X86_R10, BKS_X86_R8, BKS_X86_R9},
    interrupted_wait,
};

static const bks_relocation_kind relocations[] = {
    {10, 4, BKS_RELOCATION_SYMBOL},     /* R_X86_64_32 */
    {1, 8, BKS_RELOCATION_SYMBOL},      /* R_X86_64_64 */
    {2, 4, BKS_RELOCATION_FROM_PLACE},  /* R_X86_64_PC32 */
    {4, 4, BKS_RELOCATION_FROM_PLACE},  /* R_X86_64_PLT32 */
    {11, 4, BKS_RELOCATION_SYMBOL},     /* R_X86_64_32S */
    {24, 8, BKS_RELOCATION_FROM_PLACE}, /* R_X86_64_PC64 */
    {8, 8, BKS_RELOCATION_LOAD_BIAS},   /* R_X86_64_RELATIVE */
    {0},
};

/* clang-format off */
#define X86_64_CPU(preserved) {                                                                    \
    BKS_ARCH_X86_64, "x86_64", /* elf_machine */ 62,                                               \
    BKS_X86_RIP, BKS_X86_RSP, BKS_X86_RBP, /* return_slot */ BKS_X86_RIP, /* call_push */ 8,       \
    /* general_count */ 17, /* vectors */ BKS_X86_XMM0, 16, /* slotted */ BKS_X86_XMM0, 16, 16,    \
    preserved, general_names, vector_names,                                                        \
    /* code_unit */ 1, BKS_CPU_HAS_ORC | BKS_CPU_HAS_WIN64, /* table_segment */ 0,                 \
    /* signs_returns */ false, /* record_ends_frame */ true,                                       \
    /* signal_context */ 0, /* context_vectors */ 0, context_offsets, &thread, relocations,        \
    &bks_x86_64_known_code, bks_x86_classify,                                                      \
    &bks_x86_64_landing_code, &bks_x86_64_site_code}
/* clang-format on */

#define ALWAYS_PRESERVED                                                                           \
    (BKS_BIT(BKS_X86_RBX) | BKS_BIT(BKS_X86_RBP) | BKS_BIT(BKS_X86_R12) | BKS_BIT(BKS_X86_R13) |   \
     BKS_BIT(BKS_X86_R14) | BKS_BIT(BKS_X86_R15))
#define XMM6_TO_XMM15 (UINT64_C(0x3ff) << (BKS_X86_XMM0 + 6))

const bks_cpu bks_cpu_x86_64 = X86_64_CPU(ALWAYS_PRESERVED);
const bks_cpu bks_cpu_win64 =
    X86_64_CPU(ALWAYS_PRESERVED | BKS_BIT(BKS_X86_RSI) | BKS_BIT(BKS_X86_RDI) | XMM6_TO_XMM15);
