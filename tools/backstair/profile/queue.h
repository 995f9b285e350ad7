/* Puts events in the order of their times, since each CPU has a buffer of its own. */
#ifndef BACKSTAIR_TOOL_PROFILE_QUEUE_H
#define BACKSTAIR_TOOL_PROFILE_QUEUE_H

#include "profile/event.h"

typedef struct queued {
    uint64_t time, serial;
    event *copy;
    bool is_borrowed; /* its stack */
} queued;

/* Start from {0}. */
typedef struct queue {
    bks_writer heap; /* queued */
    uint64_t serial;
    bks_span lender; /* a stack that lies within it is borrowed, and not copied */
    size_t bytes;    /* of the events, copied or not */
} queue;

/* Copies the event and all that it points to. */
void queue_add(queue *q, const event *e);

/* Copies the stacks that are borrowed. */
void queue_stop_borrowing(queue *q);

/* Takes out the earliest, for free(). NULL if there is none up to that time. */
event *queue_take(queue *q, uint64_t latest);

void queue_deinit(queue *q);

#endif
