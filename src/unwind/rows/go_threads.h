/* The Go runtime runs a goroutine on a stack of its own, and its scheduler and C code on the
 * thread's system stack. These find the goroutine that a thread has switched away from. */
#ifndef BKS_UNWIND_ROWS_GO_THREADS_H
#define BKS_UNWIND_ROWS_GO_THREADS_H

#include "unwind/walker.h"

/* The start of the runtime's `g`, which has been the same since Go 1.4. */
typedef struct bks_goroutine {
    uint64_t stack_low, stack_high;
    uint64_t guards[2], panic, defer;
    uint64_t thread;
    uint64_t saved_sp, saved_pc, self; /* as of its last switch */
} bks_goroutine;

typedef struct bks_go_thread {
    uint64_t system_sp;    /* where a switch to the system stack puts the SP */
    bks_goroutine current; /* zeros if there is none */
} bks_go_thread;

/* The slot of the register that holds the running `g`, or BKS_NO_SLOT if Go lacks this CPU. */
unsigned bks_go_g_slot(const bks_cpu *cpu);

/* By that register of the walker's frame. */
bool bks_go_find_thread(const bks_walker *walker, bks_go_thread *thread);

static inline bool bks_goroutine_holds(const bks_goroutine *goroutine, uint64_t sp) {
    return goroutine->stack_low <= sp && sp < goroutine->stack_high;
}

/* The SP that runtime.asmcgocall had before it called C, where the walker is at its return. How it
 * is kept depends on the release, and on whether a goroutine called. The likelier ways come first.
 */
enum { BKS_GO_WAYS_TO_C = 4 };
bool bks_go_sp_before_c(const bks_walker *walker, unsigned way, uint64_t *sp);

#endif
