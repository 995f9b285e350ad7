/* A CPU and its calling convention, as data.
 *
 * A slot is a register's place in rows and cursors. General registers have their DWARF number as
 * their slot. The vector registers that some convention preserves follow them. */
#ifndef BKS_ARCH_CPU_H
#define BKS_ARCH_CPU_H

#include <backstair/base.h>

#include "base/reader.h"

enum { BKS_SLOT_COUNT = 41, BKS_NO_SLOT = 0xff };

enum {
    BKS_X86_RAX,
    BKS_X86_RDX,
    BKS_X86_RCX,
    BKS_X86_RBX,
    BKS_X86_RSI,
    BKS_X86_RDI,
    BKS_X86_RBP,
    BKS_X86_RSP,
    BKS_X86_R8,
    BKS_X86_R9,
    BKS_X86_R10,
    BKS_X86_R11,
    BKS_X86_R12,
    BKS_X86_R13,
    BKS_X86_R14,
    BKS_X86_R15,
    BKS_X86_RIP,
    BKS_X86_XMM0
};

enum {
    BKS_ARM_X19 = 19,
    BKS_ARM_FP = 29,
    BKS_ARM_LR = 30,
    BKS_ARM_SP = 31,
    BKS_ARM_PC = 32,
    BKS_ARM_V0 = 64 /* a DWARF number; v8 to v15 have slots */
};

struct bks_effect;

typedef struct bks_cpu {
    bks_arch arch;
    const char *name;
    uint16_t elf_machine;
    uint8_t pc, sp, fp;
    uint8_t return_slot;   /* where a table finds the return address: the PC or link register */
    uint8_t call_push;     /* bytes that a call puts on the stack */
    uint8_t general_count; /* general registers, the PC included */
    uint8_t vector_first, vector_count;   /* DWARF numbers of the vector registers */
    uint8_t slotted_first, slotted_count; /* DWARF numbers of those that have slots */
    uint64_t preserved;                   /* slots that a callee must preserve */
    const char *const *general_names, *const *vector_names;

    uint16_t signal_context; /* from a signal frame's SP to Linux's ucontext_t */
    uint8_t context_vectors; /* how many of the vectors with slots lie at fixed places in it */
    const uint16_t *context_offsets; /* in it: of each general register, then of those vectors */

    const struct bks_known_code *known_code;                    /* see stubs.h */
    bool (*classify)(bks_span code, struct bks_effect *effect); /* see effect.h */
} bks_cpu;

extern const bks_cpu bks_cpu_x86_64, bks_cpu_win64, bks_cpu_aarch64;

/* These return NULL for a CPU that we do not support. */
const bks_cpu *bks_cpu_for(bks_arch arch, bool windows);
const bks_cpu *bks_cpu_for_elf(uint16_t machine);

/* The slot of a DWARF register, or BKS_NO_SLOT. */
static inline unsigned bks_cpu_slot(const bks_cpu *cpu, uint64_t number) {
    if (number < cpu->general_count)
        return (unsigned)number;
    uint64_t index = number - cpu->slotted_first;
    return index < cpu->slotted_count ? cpu->general_count + (unsigned)index : BKS_NO_SLOT;
}

static inline unsigned bks_cpu_number(const bks_cpu *cpu, unsigned slot) {
    return slot < cpu->general_count ? slot : slot - cpu->general_count + cpu->slotted_first;
}

#endif
