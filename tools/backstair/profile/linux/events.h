/* Perf events on some threads, and on all that those start.
 *
 * Only an event that is tied to a CPU can be inherited and still have a buffer, so each thread has
 * its events on each CPU. They all write to that CPU's two buffers: one for samples, which may
 * overflow at no great cost, and one for mappings, forks and execs, which must not. */
#ifndef BACKSTAIR_TOOL_PROFILE_LINUX_EVENTS_H
#define BACKSTAIR_TOOL_PROFILE_LINUX_EVENTS_H

#include "base/map.h"
#include "profile/queue.h"

/* Start from zeros but for the first four. */
typedef struct events {
    uint64_t period; /* in nanoseconds */
    uint32_t stack_size;
    bool has_waits, starts_at_exec;

    bool has_kernel, is_modern;
    bks_writer rings, polled, files;
    bks_map wait_ids;
    event_layout sample_layout, news_layout;
    uint64_t samples, exits; /* so far */
    bool has_lost_news;      /* for the caller to clear */
} events;

/* Whether enough descriptors are left, above this new one, for the files that walks need. */
bool events_may_keep(int descriptor);

/* These two return 0 or an errno value. */
int events_open(events *v);
int events_follow(events *v, uint32_t tid);

/* Returns early if a buffer is filling, or for a signal. */
void events_wait(events *v, uint64_t nanoseconds);

/* The queue borrows the stacks, so their room is not used again until events_make_room(). */
void events_drain(events *v, queue *q);
void events_make_room(events *v, queue *q);

/* As the kernel gives them. */
typedef struct events_totals {
    uint64_t cpu_time;
    uint64_t lost; /* samples, if the kernel can say */
} events_totals;

events_totals events_stop(events *v);

void events_close(events *v);

#endif
