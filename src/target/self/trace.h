/* A walk that wants return addresses alone, and so follows only the PC, SP and frame pointer. */
#ifndef BKS_TARGET_SELF_TRACE_H
#define BKS_TARGET_SELF_TRACE_H

#include "unwind/walker.h"

typedef struct bks_trace {
    uint64_t pc, sp;
    uint64_t fp_address; /* where the frame pointer is kept, or 0 if it is lost */
    uint64_t fp;         /* a place to keep it */
    const void *context; /* that of an interrupted frame, or NULL */
    bool at_return_address;
    uint8_t stack_switches;
    void **next, **end; /* the caller's buffer */
    bks_window window;
    bks_stamps stamps;
} bks_trace;

/* Appends the callers of the trace's frame for as long as their rules are cached and ordinary and
 * there is room. Returns the rule of the frame that it stops at, or 0. Signal-safe. */
bks_cached_rule bks_trace_cached(bks_trace *trace);

#endif
