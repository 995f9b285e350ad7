/* What one instruction does to a frame and to the flow of control, in the same terms for every CPU.
 * Whatever reads prologues or epilogues reads these, not bytes. Signal-safe. */
#ifndef BKS_ARCH_EFFECT_H
#define BKS_ARCH_EFFECT_H

#include "arch/cpu.h"

typedef enum bks_effect_kind {
    BKS_EFFECT_OTHER, /* none of the rest; it may still write to any register */
    BKS_EFFECT_NOP,
    BKS_EFFECT_LANDING,   /* marks where an indirect branch may arrive, as endbr64 does */
    BKS_EFFECT_PUSH,      /* lowers the SP by `offset`, and stores `reg`, then `other`, there */
    BKS_EFFECT_POP,       /* loads `reg` from the SP, and raises that by `offset` */
    BKS_EFFECT_SET,       /* reg = other + offset: sets a frame pointer, or adjusts the SP */
    BKS_EFFECT_OVERWRITE, /* `reg` and `other` get values that cannot be followed */
    BKS_EFFECT_STORE,     /* the word at other + offset = reg */
    BKS_EFFECT_LOAD,      /* reg = the word at other + offset */
    BKS_EFFECT_LEAVE,     /* sets the SP to the frame pointer, and pops that */
    BKS_EFFECT_RETURN,
    BKS_EFFECT_CALL, /* this and the next two go `offset` bytes past the instruction's end */
    BKS_EFFECT_JUMP,
    BKS_EFFECT_BRANCH, /* a conditional jump */
    BKS_EFFECT_INDIRECT_CALL,
    BKS_EFFECT_INDIRECT_JUMP,
    BKS_EFFECT_TRAP
} bks_effect_kind;

typedef struct bks_effect {
    bks_effect_kind kind;
    uint8_t length;     /* of the instruction */
    uint8_t reg, other; /* slots; BKS_NO_SLOT for an operand that is absent or no plain register */
    int64_t offset;
} bks_effect;

/* Classifies the instruction that begins `code`. Returns false if the bytes are too few or are no
 * instruction. For code of any CPU, use bks_cpu.classify. */
bool bks_x86_classify(bks_span code, bks_effect *effect);
bool bks_aarch64_classify(bks_span code, bks_effect *effect);

/* How far the usual prologue of a function with a frame pointer has come, in bytes of code:
 *
 *     [landing]   push the frame record   <- saved   set the frame pointer to the SP   <- linked
 *
 * Each is 0 if `code` does not get that far. */
typedef struct bks_prologue {
    unsigned saved, linked;
} bks_prologue;

bks_prologue bks_match_prologue(const bks_cpu *cpu, bks_span code);

/* Whether a function that keeps a frame pointer has not yet set it, or no longer has it, at byte
 * `at` of `code`. If so, *pushed is how many bytes lie on top of what its call left. */
bool bks_at_frame_edge(const bks_cpu *cpu, bks_span code, size_t at, unsigned *pushed);

#endif
