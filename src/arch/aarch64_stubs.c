/* Code that is known by its instructions. */
#include <string.h>

#include "arch/table.h"

#define AT(instruction) (1U << (4 * (instruction)))

static const bks_stub stubs[] = {
    /* mov x8, #SYS_rt_sigreturn; svc #0 */
    {"681180d2010000d4", AT(0) | AT(1), BKS_STUB_SIGRETURN, 0},
    /* The PLT's header: stp x16, x30, [sp, #-16]!, and then the same code as an entry */
    {"f07bbfa9.0.....011....f910....91", AT(0), BKS_STUB_FRAMELESS, 0},
    {"f07bbfa9.0.....011....f910....9120021fd6", AT(1) | AT(2) | AT(3) | AT(4), BKS_STUB_FRAMELESS,
     16},
    /* Either may begin with bti c. */
    {"5f2403d5f07bbfa9.0.....011....f9", AT(0), BKS_STUB_FRAMELESS, 0},
    {"5f2403d5.0.....011....f910....91", AT(0), BKS_STUB_FRAMELESS, 0},
    /* glibc's __startcontext: bti c or nop; mov x0, x19; cbnz x0, setcontext */
    {".f2.03d5e00313aa.0....b5", AT(0), BKS_STUB_FIBER_START, 0},
    /* musl's __clone: blr x1; mov x8, #SYS_exit; svc #0 */
    {"20003fd6a80b80d2010000d4", AT(0) | AT(1) | AT(2), BKS_STUB_THREAD_START, 0},
    /* PLT entry: adrp x16, page; ldr x17, [x16, #slot]; add x16, x16, #slot; br x17 */
    {".0.....011....f910....9120021fd6", AT(0) | AT(1) | AT(2) | AT(3), BKS_STUB_FRAMELESS, 0},
    /* With -z pac-plt, autia1716 comes before the br. A pattern can see 16 bytes from the PC on. */
    {".0.....011....f910....919f2103d5", AT(0), BKS_STUB_FRAMELESS, 0},
    {".0.....011....f910....919f2103d520021fd6", AT(1) | AT(2) | AT(3) | AT(4), BKS_STUB_FRAMELESS,
     0},
    /* mold's entry for a function that is bound at once has no add. */
    {".0.....011....f920021fd6", AT(0) | AT(1) | AT(2), BKS_STUB_FRAMELESS, 0},
    /* A linker's veneer for a call beyond 128 MiB: adrp x16, page; add x16, x16, #low; br x16 */
    {".0.....010....9100021fd6", AT(0) | AT(1) | AT(2), BKS_STUB_FRAMELESS, 0},
    /* lld's for a fixed address: ldr x16, .+8; br x16 */
    {"5000005800021fd6", AT(0) | AT(1), BKS_STUB_FRAMELESS, 0},
};

static uint32_t last_instruction(const uint8_t code[8]) {
    uint32_t instruction;
    memcpy(&instruction, code + 4, sizeof instruction);
    return instruction;
}

static bool ends_in_call(const uint8_t code[8]) {
    uint32_t instruction = last_instruction(code);
    bool is_blr = (instruction & 0xfefff000U) == 0xd63f0000U; /* its authenticating forms too */
    return bks_a64_is_call(instruction) || is_blr;
}

static uint64_t callee(const uint8_t code[8], uint64_t return_address) {
    uint32_t instruction = last_instruction(code);
    return bks_a64_is_call(instruction)
               ? bks_a64_destination(instruction, return_address - BKS_A64_SIZE)
               : 0;
}

const bks_known_code bks_aarch64_known_code = {stubs, BKS_COUNT(stubs), ends_in_call, callee, NULL};
