/* What os/self.h asks of the host's CPU, for AArch64. */
#ifndef BKS_OS_HOST_AARCH64_H
#define BKS_OS_HOST_AARCH64_H

#define BKS_HOST_ARCH BKS_ARCH_AARCH64
#define BKS_HOST_CPU bks_cpu_aarch64

enum { BKS_HOST_PC = BKS_ARM_PC, BKS_HOST_SP = BKS_ARM_SP, BKS_HOST_FP = BKS_ARM_FP };
#define BKS_HOST_CALL_PUSHES false
#define BKS_HOST_SIGNS_RETURNS true

static const uint8_t bks_cached_slots[] = {BKS_NO_SLOT};
enum { BKS_CACHED_SLOT_COUNT = 0 };

enum {
    BKS_CODE_UNIT = BKS_A64_SIZE,
    BKS_BRANCH_SIZE = BKS_A64_SIZE,
    BKS_REACH_BITS = 27,
    BKS_LLVM_CALL_SIZE = BKS_A64_LLVM_CALL_SIZE,
    BKS_LLVM_CALL_CAN_CHANGE = false,
    BKS_WAITING_LOOP = 0
};

#define BKS_CAPTURE(pc, sp, fp)                                                                    \
    __asm__ volatile("mov %2, x29\n\tmov %1, sp\n\tadr %0, ." : "=r"(pc), "=r"(sp), "=r"(fp))

static inline uint64_t bks_os_strip_signature(uint64_t address) {
    __asm__("mov x30, %0\n\thint #7 /* xpaclri */\n\tmov %0, x30" : "+r"(address) : : "x30");
    return address;
}

static inline uint64_t bks_os_sign(uint64_t address, uint64_t sp, bool b_key) {
#define BKS_SIGN_WITH(hint)                                                                        \
    __asm__("mov x17, %0\n\tmov x16, %1\n\t" hint "\n\tmov %0, x17"                                \
            : "+r"(address)                                                                        \
            : "r"(sp)                                                                              \
            : "x16", "x17")
    if (b_key)
        BKS_SIGN_WITH("hint #10 /* pacib1716 */");
    else
        BKS_SIGN_WITH("hint #8 /* pacia1716 */");
    return address;
}

static inline unsigned bks_os_swapped_return_slot(uint64_t pc) {
    /* glibc resumes at a landing pad, and then: mov x30, x1; ret */
    static const uint32_t resume[] = {0xaa0103feU, 0xd65f03c0U};
    uint32_t code[BKS_COUNT(resume)];
    if (bks_os_guarded_read(pc + sizeof *code, code, sizeof code) != BKS_OK ||
        memcmp(code, resume, sizeof code) != 0)
        return BKS_NO_SLOT;
    return 1;
}

#endif
