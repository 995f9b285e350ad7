/* Has a stopped thread run something else, with signals held off, and puts everything back. */
#ifndef BACKSTAIR_VERIFY_DETOUR_H
#define BACKSTAIR_VERIFY_DETOUR_H

#include "machine.h"

/* Runs the system call instruction at `pc`. `result` may be NULL. Returns false if the thread is
 * gone. */
bool detour_syscall(pid_t thread, uint64_t pc, long number,
                    const uint64_t arguments[CALL_ARGUMENTS], uint64_t *result);

typedef enum detour_end { DETOUR_RETURNED, DETOUR_FAULTED, DETOUR_NOT_TAKEN } detour_end;

/* Calls a function on the stack that ends at `top`, unless the thread blocks the signals that a
 * profiler would call it from. The thread must have stopped for a signal that is to be dropped.
 * *result is what the function returned, or where it faulted. */
detour_end detour_call(pid_t thread, uint64_t function, uint64_t top,
                       const uint64_t arguments[CALL_ARGUMENTS], uint64_t *result);

#endif
