/* Itanium's registers, and the arithmetic of its register stack.
 *
 * A function's r32 and up lie on a second stack, the backing store, which grows upward. ar.bsp is
 * the address of its r32. The frame marker gives the size of the frame, and how much of it is
 * local. The rest holds outgoing arguments, and becomes the start of the callee's frame:
 *
 *     caller's BSP          callee's BSP
 *     v                     v
 *     | caller's locals     | caller's outputs |
 *                           | callee's locals       | callee's outputs |
 *
 * Every 64th word holds no register, but the NaT bits of the 63 before it. */
#ifndef BKS_ARCH_IA64_H
#define BKS_ARCH_IA64_H

#include "arch/cpu.h"

/* The slots after those that target.h names. */
enum {
    /* Tables tell where these are saved, but cursors do not follow them. */
    BKS_IA64_RNAT = BKS_IA64_FPSR + 1,
    BKS_IA64_BSPSTORE,
    BKS_IA64_PRIUNAT,
    BKS_IA64_NAMED_COUNT,
    /* In an interrupted frame: the address of the structure that holds its scratch registers. */
    BKS_IA64_SIGCONTEXT = BKS_IA64_NAMED_COUNT,
    BKS_IA64_PT_REGS,
    /* After a switch of backing stores: the registers that belong at the first address and above
     * were spilled at the second. */
    BKS_IA64_MOVED_FROM,
    BKS_IA64_MOVED_TO,
    BKS_IA64_SLOT_COUNT,
    BKS_IA64_NO_FP = BKS_IA64_SLOT_COUNT /* never known */
};

/* In a decoded row, the source BKS_IA64_GENERAL + n stands for rn. */
enum { BKS_IA64_GENERAL = BKS_IA64_NAMED_COUNT, BKS_IA64_GENERAL_COUNT = 128 };
enum { BKS_IA64_FIRST_STACKED = 32 };

/* An IP is the address of a bundle, plus the number of one of its slots. */
enum { BKS_IA64_BUNDLE_SIZE = 16, BKS_IA64_BUNDLE_SLOTS = 3 };

/* The size of struct switch_stack or pt_regs counts from this far above the SP. */
enum { BKS_IA64_SCRATCH_AREA = 16 };

static inline unsigned bks_ia64_frame_size(uint64_t marker) { return marker & 0x7f; }
static inline unsigned bks_ia64_local_count(uint64_t marker) { return marker >> 7 & 0x7f; }

/* The slot at which an interruption resumes, from the saved psr. */
static inline unsigned bks_ia64_resumed_slot(uint64_t psr) { return psr >> 41 & 3; }

/* How many registers a backing store would hold below `address` if it began at zero. */
static inline uint64_t bks_ia64_ordinal(uint64_t address) {
    return (address >> 3) - (address >> 9);
}

/* The address of the register that lies `count` after the one at `address`. */
static inline uint64_t bks_ia64_skip(uint64_t address, int64_t count) {
    uint64_t ordinal = bks_ia64_ordinal(address) + (uint64_t)count;
    return (ordinal + ordinal / 63) << 3;
}

static inline int64_t bks_ia64_registers_between(uint64_t low, uint64_t high) {
    return (int64_t)(bks_ia64_ordinal(high) - bks_ia64_ordinal(low));
}

#endif
