/* What a live Linux process and its core share: threads, and mappings on their way to the space. */
#ifndef BKS_TARGET_USERSPACE_USERSPACE_H
#define BKS_TARGET_USERSPACE_USERSPACE_H

#include "locate/locator.h"

enum { BKS_SMALL_PAGE = 4096 };

typedef struct bks_user_thread {
    bks_thread thread;
    uint64_t thread_pointer;        /* or 0 */
    uint64_t stack_low, stack_high; /* both 0 unless the SP is on the thread's own stack */
    uint64_t stack_used;            /* that SP */
    bks_span register_set;          /* in a core */
    char name[16];
    bool is_unstopped;         /* a live thread that was read without a stop, */
    uint64_t switches;         /* when it had left its CPU this many times */
    uint64_t call_pc, call_sp; /* of the system call that it was in before the stop, or 0 */
} bks_user_thread;

/* Each of the two embeds it as its first member. */
typedef struct bks_userspace {
    bks_target *target;
    bks_arch arch;
    uint64_t main_stack; /* an address on the first thread's stack, or 0 */
    bks_writer mappings; /* bks_mapping, by address */
    bks_writer threads;  /* bks_user_thread */
} bks_userspace;

/* Sets space->target, whose context is `space`. `accessors` lacks the CPU, the files and those for
 * threads. On failure it calls accessors.destroy. */
bks_status bks_userspace_make_target(bks_userspace *space, bks_accessors accessors,
                                     const bks_open_options *options, bks_error *error);
void bks_userspace_deinit(bks_userspace *space);

/* Hands the target the mappings, with the rest of `map`. */
bks_status bks_userspace_set_mappings(bks_userspace *space, bks_process_map map, bks_error *error);

void bks_userspace_warn(bks_userspace *space, const char *format, ...) BKS_PRINTF(2, 3);

/* Sets the thread's stack bounds if [low, high), the mapping around `sp`, is the stack that it
 * was born with rather than a fiber's or an alternate one. */
void bks_userspace_bound_stack(const bks_userspace *space, bks_user_thread *thread, uint64_t sp,
                               uint64_t low, uint64_t high);

#endif
