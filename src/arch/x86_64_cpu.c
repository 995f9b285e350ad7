#include "arch/cpu.h"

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

#define AT(byte) (1U << (byte))

/* lld and mold write no table for their PLTs, nor do JIT linkers for their stubs. The first match
 * wins, so the bare indirect jump comes after the PLT headers that contain one. */
static const bks_stub stubs[] = {
    /* mov $SYS_rt_sigreturn, %rax; syscall */
    {"48c7c00f0000000f05", AT(0) | AT(7), BKS_STUB_SIGRETURN, 0},
    /* glibc's __start_context: mov %rbx, %rsp; mov (%rsp), %rdi; test %rdi, %rdi */
    {"4889dc488b3c244885ff", AT(0), BKS_STUB_FIBER_START, 0},
    /* glibc's clone and clone3, whose tables stop short: syscall; test %rax, %rax; jl; je; ret */
    {"0f054885c07c..7401c3", AT(0) | AT(2) | AT(5) | AT(7) | AT(9), BKS_STUB_CLONE, 0},
    /* PLT header: push GOT+8; jmp *GOT+16 */
    {"ff35........ff25", AT(0), BKS_STUB_FRAMELESS, 8},
    {"ff35........ff25", AT(6), BKS_STUB_FRAMELESS, 16},
    /* Lazy PLT entry: jmp *slot; push $index; jmp header */
    {"ff25........68........e9", AT(0) | AT(6), BKS_STUB_FRAMELESS, 0},
    {"ff25........68........e9", AT(11), BKS_STUB_FRAMELESS, 8},
    /* The same with branch tracking: endbr64; push $index; jmp header */
    {"f30f1efa68........e9", AT(0) | AT(4), BKS_STUB_FRAMELESS, 0},
    {"f30f1efa68........e9", AT(9), BKS_STUB_FRAMELESS, 8},
    /* mold's entry: endbr64; mov $index, %r11d; jmp *slot */
    {"f30f1efa41bb........ff25", AT(0) | AT(4) | AT(10), BKS_STUB_FRAMELESS, 0},
    /* mold's header: endbr64; push %r11; push GOT+8; jmp *GOT+16 */
    {"f30f1efa4153ff35", AT(0) | AT(4), BKS_STUB_FRAMELESS, 0},
    /* Bound entry or JIT stub: [endbr64;] jmp *slot */
    {"f30f1efaff25", AT(0), BKS_STUB_FRAMELESS, 0},
    {"ff25", AT(0), BKS_STUB_FRAMELESS, 0},
};

static const bks_stub frame_edges[] = {
    /* [endbr64;] push %rbp; mov %rsp, %rbp, in either encoding */
    {"f30f1efa55", AT(0), BKS_STUB_FRAMELESS, 0},
    {"554889e5", AT(0), BKS_STUB_FRAMELESS, 0},
    {"554889e5", AT(1), BKS_STUB_FRAMELESS, 8},
    {"55488bec", AT(0), BKS_STUB_FRAMELESS, 0},
    {"55488bec", AT(1), BKS_STUB_FRAMELESS, 8},
    /* ret; ret $n */
    {"c3", AT(0), BKS_STUB_FRAMELESS, 0},
    {"c2", AT(0), BKS_STUB_FRAMELESS, 0},
};

static bool ends_in_call(const uint8_t code[8]) {
    enum { CALL_RELATIVE = 0xe8, GROUP_5 = 0xff, CALL_INDIRECT = 2 };
    if (code[3] == CALL_RELATIVE)
        return true;
    for (unsigned length = 2; length <= 7; length++) {
        const uint8_t *call = code + 8 - length;
        unsigned mode = call[1] >> 6;
        unsigned base = call[1] & 7U;
        if (call[0] != GROUP_5 || ((call[1] >> 3) & 7U) != CALL_INDIRECT)
            continue;
        bool has_index = mode != 3 && base == 4;
        if (has_index && length > 2)
            base = call[2] & 7U;
        bool long_offset = mode == 2 || (mode == 0 && base == 5);
        if (length == 2U + has_index + (mode == 1) + 4U * long_offset)
            return true;
    }
    return false;
}

#define X86_64_FIELDS                                                                              \
    .arch = BKS_ARCH_X86_64, .name = "x86_64", .elf_machine = 62, .pc = BKS_X86_RIP,               \
    .sp = BKS_X86_RSP, .fp = BKS_X86_RBP, .return_slot = BKS_X86_RIP, .call_push = 8,              \
    .general_count = 17, .vector_first = BKS_X86_XMM0, .vector_count = 16,                         \
    .slotted_first = BKS_X86_XMM0, .slotted_count = 16, .general_names = general_names,            \
    .vector_names = vector_names, .context_offsets = context_offsets, .stubs = stubs,              \
    .stub_count = BKS_COUNT(stubs), .frame_edges = frame_edges,                                    \
    .frame_edge_count = BKS_COUNT(frame_edges), .ends_in_call = ends_in_call

#define ALWAYS_PRESERVED                                                                           \
    (BKS_BIT(BKS_X86_RBX) | BKS_BIT(BKS_X86_RBP) | BKS_BIT(BKS_X86_R12) | BKS_BIT(BKS_X86_R13) |   \
     BKS_BIT(BKS_X86_R14) | BKS_BIT(BKS_X86_R15))
#define XMM6_TO_XMM15 (UINT64_C(0x3ff) << (BKS_X86_XMM0 + 6))

const bks_cpu bks_cpu_x86_64 = {X86_64_FIELDS, .preserved = ALWAYS_PRESERVED};

const bks_cpu bks_cpu_win64 = {
    X86_64_FIELDS,
    .preserved = ALWAYS_PRESERVED | BKS_BIT(BKS_X86_RSI) | BKS_BIT(BKS_X86_RDI) | XMM6_TO_XMM15,
};
