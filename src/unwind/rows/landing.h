/* The end of a C++ throw in libgcc, where its tables no longer tell the truth. */
#ifndef BKS_UNWIND_ROWS_LANDING_H
#define BKS_UNWIND_ROWS_LANDING_H

#include "arch/row.h"
#include "format/dwarf/cfi.h"
#include "space/target.h"

/* A function that jumps to landing pads saves the two registers that carry the exception. Hardly
 * any other does. */
static inline bool bks_row_may_land(const bks_cpu *cpu, const bks_row *row) {
    enum { X0_AND_X1 = 3, LAST_TWO_INSTRUCTIONS = 8 };
    bool is_x86 = cpu->arch == BKS_ARCH_X86_64;
    const uint64_t carriers = is_x86 ? BKS_BIT(BKS_X86_RAX) | BKS_BIT(BKS_X86_RDX) : X0_AND_X1;
    /* On AArch64 its last two instructions have a row of their own, with everything restored. */
    if (!is_x86 && !row->ruled && row->end - row->start == LAST_TWO_INSTRUCTIONS)
        return true;
    return (row->ruled & carriers) == carriers && !(row->flags & BKS_ROW_SIGNAL);
}

/* For such a row: BKS_ERROR_UNAVAILABLE if the frame at `pc` may already hold the landing pad's
 * registers in place of its caller's. The answer depends on the code alone. */
bks_status bks_check_landing(bks_target *target, const bks_fde *fde, uint64_t pc, bks_fault *fault);

#endif
