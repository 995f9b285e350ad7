/* The end of a C++ throw in libgcc, where its tables no longer tell the truth.
 * _Unwind_RaiseException() and its kin all end in the same way:
 *
 *     call uw_install_context_1    overwrites this frame's saved registers and return address
 *     call _Unwind_DebugHook
 *     ...                          loads those registers
 *     mov  0(%rbp), %rbp
 *     mov  %rcx, %rsp
 *     pop  %rcx; jmp *%rcx         or, without CET, ret
 *
 * On AArch64 the last three lines are `add sp, sp, x4; ret`, and a branch may lead there.
 *
 * From within the first call on, the table pairs the catching frame's PC with the throwing frame's
 * SP. libgcc is stripped, so the place is known by that tail with fewer than two calls before it.
 */
#ifndef BKS_ARCH_LANDING_H
#define BKS_ARCH_LANDING_H

#include "base/memory.h"

typedef struct bks_landing_code {
    uint64_t carriers; /* the slots that carry an exception to its landing pad */
    uint8_t bare_tail; /* bytes of the tail that have a row with everything restored, or 0 */
    /* Whether `pc` is at that place in the function from `start` to `end`. */
    bool (*lands)(const bks_memory *memory, uint64_t start, uint64_t end, uint64_t pc);
} bks_landing_code;

enum { BKS_LONGEST_LANDING = 192 };

extern const bks_landing_code bks_x86_64_landing_code, bks_aarch64_landing_code;

#endif
