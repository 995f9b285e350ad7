/* A walk that wants return addresses alone, and so follows only the PC, SP and frame pointer. */
#ifndef BKS_SELF_TRACE_H
#define BKS_SELF_TRACE_H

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
 * room. They return the rule of the frame that they stop at, 0 if it has none, or one of these,
 * which no rule equals. Signal-safe. */
enum {
    BKS_TRACE_GO_ON = 1,      /* the next rule is in the cache */
    BKS_TRACE_FULL = 2,       /* there is a caller, and no room for it */
    BKS_TRACE_NULL_RETURN = 3 /* the next return address is zero */
};

/* Goes on while the rules are in the cache. */
bks_cached_rule bks_trace_cached(bks_trace *trace);

/* Goes on while they are not, and puts them there. */
bks_cached_rule bks_trace_uncached(bks_trace *trace);

#endif
