/* What a bks_cursor holds. Signal-safe on this process. */
#ifndef BKS_UNWIND_WALKER_H
#define BKS_UNWIND_WALKER_H

#include <backstair/unwind.h>

#include "space/target.h"
#include "unwind/progress.h"
#include "unwind/rule_cache.h"
#include "unwind/window.h"

/* A frame's registers. A saved one is read only when someone asks for it. */
typedef struct bks_frame_state {
    uint64_t pc, sp;
    uint64_t known;                 /* slots whose word holds */
    uint64_t saved;                 /* of those, the ones whose word is the value's address */
    uint64_t words[BKS_SLOT_COUNT]; /* the PC's and SP's are kept too, for their addresses */
} bks_frame_state;

typedef struct bks_walker {
    bks_frame_state frame;
    bks_target *target;
    uint64_t thread;
    uint64_t fix_states[BKS_MAX_LAYERS];
    uint64_t callee;   /* an address in the code that the last step left, or 0 */
    bks_window window; /* empty in another process */
    uint64_t outer_pc, outer_sp;
    bks_stamps stamps;
    bks_fault fault;
    bks_progress progress;
    uint8_t stop, method, flags;
    bool at_return_address, guessed, has_outer_frame, has_unknown_flags;
    bool wants_only_pcs;
    bool is_on_trial; /* see rows/crossing/trial.h */
    bool left_jit; /* in this process: the last step, even a failed one, began in generated code */
} bks_walker;

_Static_assert(sizeof(bks_walker) <= sizeof(bks_cursor), "bks_cursor's size is part of the ABI");

static inline bks_walker *bks_walker_of(bks_cursor *cursor) { return (bks_walker *)cursor; }
static inline const bks_walker *bks_const_walker_of(const bks_cursor *cursor) {
    return (const bks_walker *)cursor;
}

/* The address to look the walker's frame up by. A return address may lie in the next function. */
static inline uint64_t bks_walker_address(const bks_walker *walker) {
    return walker->frame.pc - walker->at_return_address;
}

/* Starts a walk that knows no register. Give it some, then call bks_walker_start(). */
void bks_walker_init(bks_walker *walker, bks_target *target, uint32_t flags);

static inline void bks_frame_set_value(bks_frame_state *frame, unsigned slot, uint64_t value) {
    frame->words[slot] = value;
    frame->known |= BKS_BIT(slot);
    frame->saved &= ~BKS_BIT(slot);
}

static inline void bks_frame_set_address(bks_frame_state *frame, unsigned slot, uint64_t address) {
    frame->words[slot] = address;
    frame->known |= BKS_BIT(slot);
    frame->saved |= BKS_BIT(slot);
}

/* Gives `slot` what `source` has, if that is known. A saved register keeps its place. */
static inline void bks_frame_carry(const bks_frame_state *from, unsigned source,
                                   bks_frame_state *to, unsigned slot) {
    if (source >= BKS_SLOT_COUNT || !(from->known & BKS_BIT(source)))
        return;
    if (from->saved & BKS_BIT(source))
        bks_frame_set_address(to, slot, from->words[source]);
    else
        bks_frame_set_value(to, slot, from->words[source]);
}

/* Reads the first PC and SP, or stops the walk if they or its flags are unknown. */
bks_status bks_walker_start(bks_walker *walker);

/* Reads a word of the target, directly where that is known to be safe. */
bks_status bks_walker_load(const bks_walker *walker, uint64_t address, uint64_t *value);

/* The value of a slot in `frame`. */
bks_status bks_walker_get(const bks_walker *walker, const bks_frame_state *frame, unsigned slot,
                          uint64_t *value, bks_fault *fault);

/* The CFA that a rule gives the walker's frame. Returns false if it needs an FP that is lost. */
static BKS_ALWAYS_INLINE bool bks_walker_cfa_by_rule(const bks_walker *walker, bks_cached_rule rule,
                                                     uint64_t *cfa) {
    uint64_t base = walker->frame.sp;
    bks_fault ignored;
    if ((rule & BKS_CACHED_FROM_FP) &&
        bks_walker_get(walker, &walker->frame, BKS_HOST_FP, &base, &ignored) != BKS_OK)
        return false;
    *cfa = base + bks_cached_offset(rule);
    return true;
}

/* One step by the cached rule for the walker's PC, in this process. Returns false, and changes
 * nothing, if there is no such rule or the step is in any way unusual. */
bool bks_walker_step_cached(bks_walker *walker);

/* The same by any rule but a special one. Only one that is complete moves all registers. */
bool bks_walker_step_by_rule(bks_walker *walker, bks_cached_rule rule);

/* The last part of such a step, in any target: to the caller whose SP is `cfa`. */
void bks_walker_move_by_rule(bks_walker *walker, bks_cached_rule rule, uint64_t cfa, uint64_t pc);

/* One step from the tables. In this process it leaves its rule in the cache. */
bks_status bks_walker_step_uncached(bks_walker *walker);

/* Turns *address into the word that the frame's callee can return through, which is signed if the
 * saved one is. Gives BKS_ERROR_UNSUPPORTED if it cannot be signed in the same way. */
bks_status bks_walker_sign_return(const bks_walker *walker, uint64_t *address);

/* Applies `row` to the walker's frame. The walker stays as it is. */
bks_status bks_evaluate_row(const bks_walker *walker, const bks_row *row, bks_frame_state *caller,
                            bks_fault *fault);

#endif
