/* Keeps one thread's shadow stack in step with what the thread does. */
#ifndef BACKSTAIR_VERIFY_WATCH_H
#define BACKSTAIR_VERIFY_WATCH_H

#include "judge.h"

typedef enum arrival {
    ARRIVED_BY_STEP,     /* at most one instruction in scope has run, and any number outside it */
    ARRIVED_IN_HANDLER,  /* at a signal handler's first instruction */
    ARRIVED_FROM_HANDLER /* by sigreturn */
} arrival;

typedef struct watch {
    shadow_stack stack;
    uint64_t pc, sp;       /* at the last stop */
    instruction_kind next; /* the instruction there */
    bool in_scope;
} watch;

/* Call it whenever the thread stops between two instructions. */
void watch_observe(watch *self, pid_t thread, arrival how, judge *checker, const scope *watched);

/* Checks a thread that arrived while the scope was closed, when its code did not look like code. */
void watch_catch_up(const watch *self, pid_t thread, judge *checker, const scope *watched);

#endif
