/* Runs instructions on symbols in place of values. Each value is stated in terms of the registers
 * and memory as they were where the run began. That gives a frame in two ways:
 *
 *     entry ──────────► PC ──────────► return
 *        where have the      where will the caller's
 *        first values gone?  values come from?
 *
 * Signal-safe. */
#ifndef BKS_DERIVE_MACHINE_H
#define BKS_DERIVE_MACHINE_H

#include "arch/effect.h"
#include "arch/row.h"

typedef enum bks_value_kind {
    BKS_VALUE_UNKNOWN,
    BKS_VALUE_CONSTANT, /* offset */
    BKS_VALUE_SUM,      /* the first value of `base`, plus offset */
    BKS_VALUE_LOADED    /* the word that lay at that sum */
} bks_value_kind;

/* A base that is no register: the SP after it was realigned, or otherwise lost sight of. */
enum { BKS_MOVED_STACK = BKS_SLOT_COUNT };

typedef struct bks_value {
    int32_t offset;
    uint16_t kind, base;
} bks_value;

typedef struct bks_store {
    bks_value address, value;
} bks_store;

enum { BKS_MAX_STORES = 24 };

typedef struct bks_machine {
    const bks_cpu *cpu;
    uint64_t known;      /* the slots whose value holds */
    uint64_t small;      /* of those, the small constants, which a branch forgets */
    uint64_t reloaded;   /* saved registers that have been loaded again */
    uint64_t touched;    /* the slots that may have changed, or all if more has; users clear it */
    bks_value moved_to;  /* what BKS_MOVED_STACK stands for, if it was loaded */
    bks_value popped;    /* by the latest pop */
    int32_t highest_sp;  /* of those that count from the first */
    int32_t fp_distance; /* as in bks_code_place */
    int32_t lowest_store, highest_store; /* no store's offset lies outside these */
    bool has_fp_distance, is_from_entry;
    uint8_t fp_slot;
    uint8_t signature; /* BKS_ROW_SIGNED and BKS_ROW_B_KEY */
    uint8_t compared;  /* with the SP, by the last instruction */
    uint8_t store_count;
    bks_value values[BKS_SLOT_COUNT];
    bks_store stores[BKS_MAX_STORES]; /* oldest first; only those that can matter to a row */
} bks_machine;

static inline bks_value bks_sum(unsigned base, int32_t offset) {
    return (bks_value){offset, BKS_VALUE_SUM, (uint16_t)base};
}

static inline bool bks_same_value(bks_value a, bks_value b) { return !memcmp(&a, &b, sizeof a); }

static inline bks_value bks_machine_get(const bks_machine *m, unsigned slot) {
    return slot < BKS_SLOT_COUNT && (m->known & BKS_BIT(slot)) ? m->values[slot] : (bks_value){0};
}

/* The slots whose values a function must give back. */
static inline uint64_t bks_callers_slots(const bks_cpu *cpu) {
    return cpu->preserved | BKS_BIT(cpu->return_slot);
}

/* Begins at a function's first instruction, or at any instruction. */
void bks_machine_init_at_entry(bks_machine *m, const bks_cpu *cpu);
void bks_machine_init_anywhere(bks_machine *m, const bks_cpu *cpu);

/* A call runs to its return. After a branch, say which way it went with bks_machine_branch(). */
void bks_machine_step(bks_machine *m, const bks_effect *effect);
void bks_machine_branch(bks_machine *m, const bks_effect *branch, bool is_taken);

/* Keeps in `m` only what `other` says too. Returns whether it changed. */
bool bks_machine_meet(bks_machine *m, const bks_machine *other);

/* Keeps only what holds all through a function's body: the frame, and no scratch values. */
void bks_machine_keep_frame(bks_machine *m);

/* Where a return or an indirect jump goes. */
bks_value bks_machine_destination(const bks_machine *m, const bks_effect *jump);

bks_value bks_machine_load(const bks_machine *m, bks_value address);

/* Whether the frame pointer points at where its first value is saved. */
bool bks_machine_is_linked(const bks_machine *m);

/* rows.c. Both return false if the CFA or the return address is unknown. The rows hold at PC 0. */

/* The row where a machine that began at an entry is now. The CFA counts from the SP if it can,
 * unless the frame is linked and `prefers_frame_pointer`. */
bool bks_row_since_entry(const bks_machine *m, bool prefers_frame_pointer, bks_row *row);

/* The row where any other machine began, if it now leaves for `destination`, with the SP `dropped`
 * bytes higher. */
bool bks_row_until_return(const bks_machine *m, bks_value destination, int32_t dropped,
                          bks_row *row);

/* The slots that a row since the entry depends on. */
uint64_t bks_row_watched(const bks_cpu *cpu, const bks_row *row);

#endif
