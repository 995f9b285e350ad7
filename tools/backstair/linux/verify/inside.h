/* Takes traces with the program's own copy of bks_backtrace_from(), as its signal handler would. */
#ifndef BACKSTAIR_VERIFY_INSIDE_H
#define BACKSTAIR_VERIFY_INSIDE_H

#include <backstair/unwind.h>

#include "detour.h"

enum { INSIDE_FRAMES = 9 };

/* Starts as zeros, and again after exec(). */
typedef struct inside {
    uint64_t anchor; /* of the copy that the functions belong to, or 0 */
    uint64_t backtrace, backtrace_from;
    bool has_started; /* the program has used that copy, so it is relocated and ready */
    uint64_t scratch; /* a stack of ours in the program, or 0 */
} inside;

typedef struct inside_trace {
    uint64_t frames[INSIDE_FRAMES];
    bks_stop stop;
    int count;
    uint64_t fault; /* the PC, with DETOUR_FAULTED */
} inside_trace;

/* Looks for the function anew if the program's libraries have changed, and watches for the first
 * use of it. Returns whether it can be called. */
bool inside_is_ready(inside *self, bks_target *process, uint64_t pc);

/* `syscall` is the address of a system call instruction. */
detour_end inside_take_trace(inside *self, pid_t thread, uint64_t syscall,
                             const bks_registers *registers, inside_trace *trace);

#endif
