/* A thread's true stack, built from the calls and returns that it was seen to make.
 *
 * It is a list of segments. Each is a run of calls that were seen one inside the other; what lies
 * below its first call is not known. A jump to another stack, or an entry from code that ran
 * unwatched, begins a new segment, and a return to a call in an older one brings that to the top.
 */
#ifndef BACKSTAIR_VERIFY_SHADOW_H
#define BACKSTAIR_VERIFY_SHADOW_H

#include "findings.h"
#include "machine.h"

/* What a caller gets back. */
typedef struct shadow_frame {
    uint64_t pc, sp;
    uint64_t preserved[MOST_PRESERVED];
    uint64_t saved_at[MOST_PRESERVED]; /* the live slot where each was last found right, or 0 */
    uint64_t context; /* the ucontext_t that holds them instead, if a signal interrupted it */
    bool begins_segment;
    finding_set charges; /* against its callee */
} shadow_frame;

typedef struct shadow_stack {
    bks_writer frames;   /* shadow_frame, outermost first */
    shadow_frame popped; /* the last one, without its charges */
    bool adrift;         /* the running function is in no segment */
} shadow_stack;

void shadow_deinit(shadow_stack *stack);

/* The frame `level` calls out from the running function, or NULL if it is not known. */
shadow_frame *shadow_caller(const shadow_stack *stack, size_t level);

/* `registers` are the callee's at its first instruction. */
shadow_frame *shadow_push(shadow_stack *stack, uint64_t pc, uint64_t sp,
                          const bks_registers *registers);

void shadow_pop(shadow_stack *stack);

/* Goes back to the newest call with this SP and, unless it is 0, this PC. Returns false if there is
 * none. */
bool shadow_resume(shadow_stack *stack, uint64_t pc, uint64_t sp);

#endif
