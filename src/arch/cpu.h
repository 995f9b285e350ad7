/* A CPU and its calling convention, as data. Code outside src/arch asks this table and never which
 * CPU it has. It is all that reading a CPU's dumps and files takes; for a host, see os/self.h.
 *
 * A slot is a register's place in rows and cursors. General registers have their DWARF number as
 * their slot. The vector registers that some convention preserves follow them. */
#ifndef BKS_ARCH_CPU_H
#define BKS_ARCH_CPU_H

#include <backstair/base.h>

#include "base/memory.h"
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

/* The table formats that exist for some CPUs only. */
enum { BKS_CPU_HAS_ORC = 1, BKS_CPU_HAS_WIN64 = 2, BKS_CPU_HAS_IA64 = 4 };

/* Wraps Itanium's entry in a list, since a build may leave that CPU out. */
#ifdef BKS_WITHOUT_IA64
#define BKS_WITH_IA64(...)
#define BKS_DUMP_CPUS "x86-64 and AArch64"
#else
#define BKS_WITH_IA64(...) __VA_ARGS__,
#define BKS_DUMP_CPUS "x86-64, AArch64 and Itanium"
#endif

typedef enum bks_relocation_base {
    BKS_RELOCATION_SYMBOL,     /* symbol + addend */
    BKS_RELOCATION_FROM_PLACE, /* the same, less the address of the field */
    BKS_RELOCATION_LOAD_BIAS   /* load bias + addend */
} bks_relocation_base;

typedef struct bks_relocation_kind {
    uint16_t type; /* ELF's */
    uint8_t size;
    bks_relocation_base base;
} bks_relocation_kind;

enum { BKS_CALL_ARGUMENTS = 6, BKS_REGISTER_SET_WORDS = 34 /* the most that any CPU has */ };

/* How Linux shows a thread to ptrace and in a core. A word is an index into user_regs_struct. */
typedef struct bks_thread_layout {
    uint8_t word_count;
    const uint8_t *words; /* of each general register; NULL if they are in DWARF's order */
    /* In place of those two, for a set that takes more than copying; or NULL. */
    bool (*read_set)(bks_span set, bks_registers *registers);
    uint8_t thread_pointer_word;                /* 0 if it is in a register set of its own, */
    uint16_t thread_pointer_note;               /* which is this one */
    uint16_t signature_mask_note;               /* or 0 */
    uint8_t call_arguments[BKS_CALL_ARGUMENTS]; /* the slots of a system call's */
    /* If a stop has made a wait without a timeout fail with EINTR, and the kernel has yet to decide
     * on a restart: the word of the call's result. Otherwise -1. NULL if that is never so. */
    int (*interrupted_wait)(const uint64_t *words);
} bks_thread_layout;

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
    uint8_t slotted_size;                 /* how many bytes of one a callee preserves */
    uint64_t preserved;                   /* slots that a callee must preserve */
    const char *const *general_names, *const *vector_names;

    uint8_t code_unit;      /* every instruction's address is a multiple of it */
    uint8_t formats;        /* BKS_CPU_HAS_* */
    uint32_t table_segment; /* the ELF segment type of a function table of its own, or 0 */
    bool signs_returns;     /* a return address may carry a pointer-authentication code */
    bool record_ends_frame; /* the caller's SP lies right above the frame record */

    uint16_t signal_context; /* from a signal frame's SP to Linux's ucontext_t */
    uint8_t context_vectors; /* how many of the vectors with slots lie at fixed places in it */
    const uint16_t *context_offsets; /* in it: of each general register, then of those vectors */
    const bks_thread_layout *thread;
    const bks_relocation_kind *relocations; /* up to one of size 0 */

    const struct bks_known_code *known_code;                    /* see stubs.h */
    bool (*classify)(bks_span code, struct bks_effect *effect); /* see effect.h; or NULL */
    const struct bks_landing_code *landing;                     /* see landing.h; or NULL */
    const struct bks_site_code *sites; /* see sites.h; NULL if the CPU has no stack maps */
} bks_cpu;

/* The name of each that has stack maps, for a command's help. */
#define BKS_CPU_NAMES "x86_64|aarch64"

extern const bks_cpu bks_cpu_x86_64, bks_cpu_win64, bks_cpu_aarch64, bks_cpu_ia64;

/* These return NULL for a CPU that we do not support. */
const bks_cpu *bks_cpu_for(bks_arch arch, bool windows);
const bks_cpu *bks_cpu_for_elf(uint16_t machine);
const bks_cpu *bks_cpu_for_macho(uint32_t type);

/* NULL unless the relocation is one of those that put an address into data. */
const bks_relocation_kind *bks_cpu_relocation(const bks_cpu *cpu, uint32_t type);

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
