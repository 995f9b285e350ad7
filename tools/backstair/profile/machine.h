/* The processes and threads that events tell of. It takes the events in the order of their times,
 * so each sample meets the mappings that were there when it was taken. */
#ifndef BACKSTAIR_TOOL_PROFILE_MACHINE_H
#define BACKSTAIR_TOOL_PROFILE_MACHINE_H

#include "profile/event.h"
#include "profile/images.h"
#include "profile/kernel.h"

enum { MEMORY_GONE = -1, MEMORY_DENIED = -2 };

/* Access to processes that are running now. */
typedef struct live_calls {
    uint64_t (*now)(void); /* by the samples' clock */
    /* The memory that the process had at `time`, or MEMORY_*. It follows no exec. */
    int (*open_memory)(uint32_t pid, uint64_t time);
    bool (*read)(int memory, uint64_t address, void *buffer, size_t size);
    void (*close_memory)(int memory);
    uint32_t (*inner_pid)(uint32_t pid); /* as it sees itself */
} live_calls;

typedef struct thread {
    uint32_t pid, tid;
    char name[16];
    const location *label;
    bool is_waiting, was_inspected;
    uint64_t waiting_since, uncounted; /* the latter: time that has not made up a sample yet */
    stack *waits_at;                   /* or NULL */
} thread;

typedef struct machine {
    tally *t;
    images files;
    kernel kernel;
    bks_map processes, threads, strings;

    /* The source of the events sets these before the first. */
    bks_arch arch;
    const live_calls *live; /* NULL for a recording */
    bool is_monotonic;
    bool has_our_vdso;
    uint32_t stack_size; /* of a recording's copies */
    uint64_t period;     /* of waiting that counts as one sample; 0 to ignore waiting */
    uint64_t started;    /* the time of day, if live */

    /* A live source raises this for each batch of events. All of a batch's times are in the past,
     * and a process's memory is read anew for each. */
    uint64_t batch;
    uint64_t last_change;  /* when JIT code was last seen to go */
    uint64_t last_unrest;  /* when a process last began, or a sample's JIT code was in doubt */
    bool has_new_sighting; /* of foreign code, which asks for machine_glance() */

    uint64_t lost_total, chains_cut, copies_cut, unnamed, ambiguous;
} machine;

void machine_init(machine *m, tally *t);
void machine_take(machine *m, const event *e);

/* Checks between batches that new foreign code stays. Returns whether it should be called again. */
bool machine_glance(machine *m);

/* Ends all waits at `time`, names the frames, and frees all but the tally. */
void machine_finish(machine *m, uint64_t time);

#endif
