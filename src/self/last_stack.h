/* The stack as a thread's last trace found it. Signal-safe.
 *
 * A step through the cache is a chain of loads: the return address, its rule, the next return
 * address. But the outer part of a stack is mostly as it was last time, and seeing that takes only
 * loads that do not wait for each other. A trace that steps onto a kept frame checks the rest, and
 * copies them. The result is what the steps would give, because each step follows from the PC, the
 * SP, the rule's stamp and perhaps the frame pointer, and all of those are compared. The check runs
 * outward and ends at the first change in any of them, so it loads only the words that the steps
 * would.
 *
 *   index    0 ... fresh frames ->        first ... kept frames ... BKS_STACK_END
 *            innermost                                              outermost
 */
#ifndef BKS_SELF_LAST_STACK_H
#define BKS_SELF_LAST_STACK_H

#include "self/position.h"

enum {
    BKS_STACK_END = 304,
    BKS_STACK_LOOKAHEAD = 4, /* a trace may write this far past its last fresh frame */
    BKS_STACK_MOST_KEPT = 256,
    BKS_STACK_PLACES = 1024
};

/* A step from the frame at `sp` read the frame pointer. `address` is 0 if it was in a register. */
typedef struct bks_fp_use {
    uint64_t sp, address, value;
} bks_fp_use;

typedef struct bks_last_stack {
    _Alignas(64) bks_atomic_word taker; /* the address of a trace, or 0 */
    bool has_stamps;                    /* other than the permanent one */
    uint64_t permanent_stamp;
    size_t first, first_use;
    size_t fresh_uses;
    uint64_t last_fp_address;
    uint16_t places[BKS_STACK_PLACES]; /* by SP, the index of the frame that was last kept there */
    uint64_t sp[BKS_STACK_END], pc[BKS_STACK_END];
    uint64_t stamp[BKS_STACK_END];                           /* of the step from the frame */
    uint64_t slot[BKS_HOST_CALL_PUSHES ? 1 : BKS_STACK_END]; /* of the PC; unless calls push it */
    bks_fp_use uses[BKS_STACK_END];                          /* fresh and kept, like the frames */
} bks_last_stack;

/* Takes the record for the trace's stack. Returns NULL if another trace has it. */
bks_last_stack *bks_last_stack_take(const bks_trace *trace);

static inline void bks_last_stack_release(bks_last_stack *stack) {
    atomic_store_explicit(&stack->taker, 0, memory_order_release);
}

static inline size_t bks_stack_place(uint64_t sp) { return sp / 16 % BKS_STACK_PLACES; }

/* Whether this frame is a kept one. It may overlook a frame of a very large stack. */
static inline bool bks_last_stack_has(const bks_last_stack *stack, uint64_t pc, uint64_t sp) {
    size_t index = stack->places[bks_stack_place(sp)];
    return stack->pc[index] == pc && index >= stack->first && stack->sp[index] == sp;
}

/* How many kept frames lie above `sp`. */
size_t bks_last_stack_ahead(const bks_last_stack *stack, uint64_t sp);

/* How many fresh frames there is room for. */
static inline size_t bks_last_stack_room(const bks_last_stack *stack) {
    return stack->first - BKS_STACK_LOOKAHEAD - 2;
}

static inline uint64_t bks_fp_place(const bks_trace *trace, uint64_t fp_address) {
    return fp_address == bks_address(&trace->fp) ? 0 : fp_address;
}

/* In the rest, the trace is at fresh frame `count`, and has appended the PCs of 1 to `count`. */

/* Returns true if the trace is at a kept frame and the rest are its callers. It drops the kept
 * frames that the trace has passed, and those that have changed. */
bool bks_last_stack_meet(bks_last_stack *stack, bks_trace *trace);

/* After meeting: keeps the fresh frames too, and moves the trace to the last frame. Returns
 * BKS_TRACE_GO_ON, BKS_TRACE_FULL or BKS_TRACE_NULL_RETURN. */
bks_cached_rule bks_last_stack_join(bks_last_stack *stack, bks_trace *trace, size_t count);

/* Keeps the fresh frames instead of the others. */
void bks_last_stack_replace(bks_last_stack *stack, const bks_trace *trace, size_t count);

static inline void bks_last_stack_clear(bks_last_stack *stack) {
    stack->first = stack->first_use = BKS_STACK_END;
    stack->has_stamps = false;
}

#endif
