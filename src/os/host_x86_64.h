/* What os/self.h asks of the host's CPU, for x86-64. */
#ifndef BKS_OS_HOST_X86_64_H
#define BKS_OS_HOST_X86_64_H

#define BKS_HOST_ARCH BKS_ARCH_X86_64
#ifdef _WIN32
#define BKS_HOST_CPU bks_cpu_win64
#else
#define BKS_HOST_CPU bks_cpu_x86_64
#endif

enum { BKS_HOST_PC = BKS_X86_RIP, BKS_HOST_SP = BKS_X86_RSP, BKS_HOST_FP = BKS_X86_RBP };
#define BKS_HOST_CALL_PUSHES true
#define BKS_HOST_SIGNS_RETURNS false

static const uint8_t bks_cached_slots[] = {BKS_X86_RBX, BKS_X86_R12, BKS_X86_R13, BKS_X86_R14,
                                           BKS_X86_R15, BKS_X86_RSI, BKS_X86_RDI};
enum { BKS_CACHED_SLOT_COUNT = BKS_HOST_IS_WINDOWS ? 7 : 5 };

enum {
    BKS_CODE_UNIT = 1,
    BKS_BRANCH_SIZE = BKS_X86_BRANCH_SIZE,
    BKS_REACH_BITS = 31,
    BKS_LLVM_CALL_SIZE = BKS_X86_LLVM_CALL_SIZE,
    BKS_LLVM_CALL_CAN_CHANGE = true,
    BKS_WAITING_LOOP = 0xfeeb /* jmp . */
};

#ifdef _MSC_VER
void bks_os_capture(uint64_t *pc, uint64_t *sp, uint64_t *fp);
#define BKS_CAPTURE(pc, sp, fp) bks_os_capture(&(pc), &(sp), &(fp))
#else
#define BKS_CAPTURE(pc, sp, fp)                                                                    \
    __asm__ volatile("mov %%rbp, %2\n\tmov %%rsp, %1\n1:\tlea 1b(%%rip), %0"                       \
                     : "=a"(pc), "=c"(sp), "=d"(fp))
#endif

#ifndef _WIN32
#define BKS_CAPTURE_CALLER(pc, sp, fp)                                                             \
    ((pc) = (uint64_t)__builtin_return_address(0), (sp) = (uint64_t)__builtin_dwarf_cfa(),         \
     (fp) = *(const uint64_t *)__builtin_frame_address(0))
#endif

static inline uint64_t bks_os_strip_signature(uint64_t address) { return address; }

static inline uint64_t bks_os_sign(uint64_t address, uint64_t sp, bool b_key) {
    (void)sp, (void)b_key;
    return address;
}

static inline unsigned bks_os_swapped_return_slot(uint64_t pc) {
    (void)pc;
    return BKS_NO_SLOT;
}

#endif
