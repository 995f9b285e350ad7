/* The rule that keeps a walk from going round, in any target: a caller's frame lies above its
 * callee's. There are two exceptions, and each is counted.
 *
 * - A frame has no size, because its return address is in a register or on a stack of its own.
 *   This needs no count while the row says that it moves along that stack.
 * - A row that does not count from the SP leads to another stack, which may lie lower. */
#ifndef BKS_UNWIND_PROGRESS_H
#define BKS_UNWIND_PROGRESS_H

#include "base/error.h"

/* Starts as zeros. */
typedef struct bks_progress {
    uint64_t level_sp; /* the last SP that a step left as it was */
    uint32_t mark;     /* a hash of one of the frames there, to see a loop by */
    uint16_t level_steps;
    uint8_t stack_switches;
} bks_progress;

struct bks_walker;
struct bks_resolved;
struct bks_frame_state;

/* Whether the walker may step to `caller`, which `chosen` gave. If not, its fault says why. */
bks_status bks_check_progress(struct bks_walker *walker, const struct bks_resolved *chosen,
                              const struct bks_frame_state *caller);

#endif
