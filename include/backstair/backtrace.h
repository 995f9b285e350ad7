/* The calling thread's stack as a list of addresses. No set-up is needed. */
#ifndef BACKSTAIR_BACKTRACE_H
#define BACKSTAIR_BACKTRACE_H

#include <backstair/base.h>

BKS_BEGIN_DECLS

/* Why a walk went no further. */
typedef enum bks_stop BKS_INT_ENUM {
    BKS_STOP_NONE = 0,             /* it has not stopped */
    BKS_STOP_END_OF_STACK = 1,     /* the outermost frame was reached: the trace is whole */
    BKS_STOP_FRAME_LIMIT = 2,      /* there was no room for more frames */
    BKS_STOP_NO_MODULE = 3,        /* the PC lies in no known module or JIT region */
    BKS_STOP_NO_TABLE = 4,         /* its module has no unwind table for the PC */
    BKS_STOP_BAD_TABLE = 5,        /* the table is broken, too costly or of an unknown version */
    BKS_STOP_UNMAPPED = 6,         /* the frame lies in memory that is not mapped */
    BKS_STOP_NOT_IN_DUMP = 7,      /* the frame lies in memory that the dump lacks */
    BKS_STOP_UNKNOWN_REGISTER = 8, /* the table needs a register whose value is lost */
    BKS_STOP_BAD_STACK = 9,        /* the caller's frame cannot be where the table puts it */
    BKS_STOP_NULL_RETURN = 10,     /* the return address is zero: a fiber's base, or damage */
    BKS_STOP_MISSING_IMAGE = 11,   /* the module's file was not found */
    BKS_STOP_WRONG_IMAGE = 12,     /* the only file found is not the one that the target ran */
    BKS_STOP_NO_REGISTERS = 13,    /* the target holds no registers for this thread */
    BKS_STOP_NO_MEMORY = 14,       /* the reader ran out of memory; the target may be sound */
    BKS_STOP_SWAPPED_OUT = 15,     /* a page that it needs is in the target's swap space */
    BKS_STOP_NEVER_READ = 16       /* a page that it needs was not read in from its file */
} bks_stop;

/* Stores up to `capacity` addresses, innermost first, and returns how many. frames[0] is the
 * return address into the caller. It never guesses: the trace ends at code with no table.
 * Signal-safe, on the first call too. */
BKS_API int bks_backtrace(void **frames, int capacity);

/* The same, with two extras that may be NULL. `context` is a signal handler's ucontext_t or a
 * Windows CONTEXT to start from; frames[0] is then its PC. `stop` receives the reason that the
 * trace ends. Signal-safe. */
BKS_API int bks_backtrace_from(const void *context, void **frames, int capacity, bks_stop *stop);

/* What bks_backtrace_guess() knows of a frame. */
enum {
    BKS_BACKTRACE_GUESSED = 1,     /* it was reached by a guess, or lies outward of one that was */
    BKS_BACKTRACE_INTERRUPTED = 2, /* its address is no return address: a signal stopped it there */
    BKS_BACKTRACE_JIT = 4          /* its code was generated at run time */
};

/* Like bks_backtrace_from(), but crosses code that has no table, as BKS_WALK_GUESS does. `flags`
 * may be NULL, or has room for `capacity` entries and receives each frame's BKS_BACKTRACE_* bits.
 * The call may take 10 KB of stack. Signal-safe. */
BKS_API int bks_backtrace_guess(const void *context, void **frames, uint8_t *flags, int capacity,
                                bks_stop *stop);

/* The reason as it appears in JSON, such as "end_of_stack", or "unknown". Signal-safe. */
BKS_API const char *bks_stop_name(bks_stop stop);

BKS_END_DECLS
#endif
