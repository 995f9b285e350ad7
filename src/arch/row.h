/* A row is the recipe for the caller's registers at one range of PCs. Every table format decodes
 * to it, and one evaluator runs it. */
#ifndef BKS_ARCH_ROW_H
#define BKS_ARCH_ROW_H

#include "arch/cpu.h"

typedef enum bks_rule_kind {
    BKS_RULE_UNDEFINED,    /* lost */
    BKS_RULE_SAME,         /* unchanged */
    BKS_RULE_CFA,          /* is CFA + offset */
    BKS_RULE_AT_CFA,       /* is saved at CFA + offset */
    BKS_RULE_REGISTER,     /* is register `source` + offset */
    BKS_RULE_AT_REGISTER,  /* is saved at register `source` + offset */
    BKS_RULE_EXPRESSION,   /* is the result of a DWARF expression */
    BKS_RULE_AT_EXPRESSION /* is saved at the result of a DWARF expression */
} bks_rule_kind;

/* An expression is `size` bytes at row->programs[source] + offset. */
typedef struct bks_rule {
    uint8_t kind;
    uint8_t source; /* a slot */
    uint16_t size;
    int32_t offset;
} bks_rule;

enum {
    BKS_ROW_SIGNAL = 1,    /* the caller was interrupted, so its PC is no return address */
    BKS_ROW_OUTERMOST = 2, /* there is no caller */
    BKS_ROW_SIGNED = 4,    /* the return address may carry a pointer-authentication code */
    BKS_ROW_ZERO_ENDS = 8, /* by this format's convention, a zero return address ends the stack */
    BKS_ROW_B_KEY = 16,    /* a pointer-authentication code is made with the B key */
    BKS_ROW_DOUBTED = 32,  /* whoever described the frame calls it a guess */
    BKS_ROW_SECOND_STACK = 64, /* the caller lies further along another stack, which has an end */
    BKS_ROW_TO_ENTRY = 128,    /* the caller resumes at its start, so its PC is no return address */
    BKS_ROW_FROM_ENTRY = 256,  /* a guess from the code between the function's entry and the PC */
    BKS_ROW_SCANNED = 512,     /* a guess from a search of the stack */
    BKS_ROW_SHARED_MAPPING = 1024 /* the caller's stack may be another in the same mapping */
};

/* A saved frame pointer, and the return address above it. */
enum { BKS_FRAME_RECORD_SIZE = 16 };

/* A slot without a rule is unchanged if the ABI preserves it, and otherwise lost. The SP without a
 * rule is the CFA. */
typedef struct bks_row {
    uint64_t start, end; /* the PCs at which it holds; may be narrower than the truth */
    uint64_t ruled;      /* the slots that have a rule; the others' entries are not initialized */
    const uint8_t *programs[2];
    bks_rule cfa;       /* REGISTER, AT_REGISTER or EXPRESSION */
    int32_t cfa_addend; /* added to the value of `cfa` */
    uint8_t return_slot;
    uint16_t flags;
    bks_rule rules[BKS_SLOT_COUNT];
} bks_row;

static inline bks_rule bks_rule_of(bks_rule_kind kind, unsigned source, int32_t offset) {
    return (bks_rule){(uint8_t)kind, (uint8_t)source, 0, offset};
}

static inline bool bks_same_rule(bks_rule a, bks_rule b) { return !memcmp(&a, &b, sizeof a); }

/* An empty row that holds at `pc` alone. */
static inline void bks_row_init(bks_row *row, const bks_cpu *cpu, uint64_t pc) {
    row->start = pc;
    row->end = pc + 1;
    row->ruled = 0;
    row->programs[0] = row->programs[1] = NULL;
    row->cfa = bks_rule_of(BKS_RULE_UNDEFINED, 0, 0);
    row->cfa_addend = 0;
    row->return_slot = cpu->return_slot;
    row->flags = 0;
}

static inline bool bks_row_has(const bks_row *row, unsigned slot) {
    return (row->ruled & BKS_BIT(slot)) != 0;
}

static inline void bks_row_set(bks_row *row, unsigned slot, bks_rule rule) {
    row->rules[slot] = rule;
    row->ruled |= BKS_BIT(slot);
}

static inline void bks_row_save_at_cfa(bks_row *row, unsigned slot, int32_t offset) {
    bks_row_set(row, slot, bks_rule_of(BKS_RULE_AT_CFA, 0, offset));
}

/* Says that these slots' values are lost. */
static inline void bks_row_lose(bks_row *row, uint64_t slots) {
    for (; slots; slots &= slots - 1)
        bks_row_set(row, bks_lowest_bit(slots), bks_rule_of(BKS_RULE_UNDEFINED, 0, 0));
}

/* The slots that the row calls lost. */
static inline uint64_t bks_row_lost(const bks_row *row) {
    uint64_t lost = 0;
    for (uint64_t left = row->ruled; left; left &= left - 1)
        if (row->rules[bks_lowest_bit(left)].kind == BKS_RULE_UNDEFINED)
            lost |= BKS_BIT(bks_lowest_bit(left));
    return lost;
}

/* Whether the CFA is that register plus a constant. */
static inline bool bks_row_counts_from(const bks_row *row, unsigned slot) {
    return row->cfa.kind == BKS_RULE_REGISTER && row->cfa.source == slot;
}

/* Whether the function has more on the stack than its call put there. */
static inline bool bks_row_has_frame(const bks_row *row, const bks_cpu *cpu) {
    return row->cfa.source != cpu->sp || row->cfa.offset > cpu->call_push;
}

/* The row of a function that has only just been called. */
static inline void bks_row_init_at_entry(bks_row *row, const bks_cpu *cpu, uint64_t pc) {
    bks_row_init(row, cpu, pc);
    row->cfa = bks_rule_of(BKS_RULE_REGISTER, cpu->sp, cpu->call_push);
    if (cpu->call_push)
        bks_row_save_at_cfa(row, cpu->pc, -cpu->call_push);
}

#endif
