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

/* These append the callers of the trace's frame for as long as the steps are ordinary and there is
 * room. They return the rule of the frame that they stop at, or 0 if it has none. Signal-safe. */

/* Goes on while the rules are in the cache. Returns BKS_TRACE_FULL if it knows of a caller that
 * there is no room for. */
#define BKS_TRACE_FULL ((bks_cached_rule)2)
bks_cached_rule bks_trace_cached(bks_trace *trace);

/* Goes on while they are not, and puts them there. Returns BKS_TRACE_GO_ON when it meets one that
 * is. */
#define BKS_TRACE_GO_ON ((bks_cached_rule)1)
bks_cached_rule bks_trace_uncached(bks_trace *trace);

#endif
