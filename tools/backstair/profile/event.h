/* What the kernel tells a profiler, as in linux/perf_event.h. A ring buffer and a perf.data file
 * hold the same records, and any host decodes them. */
#ifndef BACKSTAIR_TOOL_PROFILE_EVENT_H
#define BACKSTAIR_TOOL_PROFILE_EVENT_H

#include <backstair/mappings.h>

#include "cli.h"

typedef struct record_header {
    uint32_t type;
    uint16_t misc, size;
} record_header;

/* What the bytes of a perf_event_attr say of its event and its records. */
typedef struct event_layout {
    bks_arch arch; /* the caller's to set */
    uint32_t type;
    uint64_t config;
    uint64_t period;     /* 0 if it varies */
    uint32_t stack_size; /* the most that is copied */
    uint64_t fields, read_format, branch_format, register_mask;
    bool has_trailer;  /* records other than samples end in some of the fields */
    bool has_stacks;   /* those of user code, as copies or as chains */
    bool is_monotonic; /* its times are those of CLOCK_MONOTONIC */
} event_layout;

event_layout event_layout_of(bks_span bytes);

/* Whether its period is in nanoseconds of CPU time. */
bool event_layout_is_clock(const event_layout *layout);

/* Whether it only carries the records that are no samples. */
bool event_layout_is_dummy(const event_layout *layout);

/* The sample_regs_user that asks for all of a CPU's general registers. */
uint64_t event_register_mask(bks_arch arch);

typedef enum event_kind {
    EVENT_IGNORED,
    EVENT_SAMPLE,
    EVENT_WAIT, /* a sample of where a thread lies while it does not run */
    EVENT_MAP,  /* of code */
    EVENT_KERNEL_MAP,
    EVENT_NAME,
    EVENT_EXEC,
    EVENT_FORGET, /* ours: the mappings are about to be given anew */
    EVENT_FORK,
    EVENT_EXIT,
    EVENT_SWITCH_OUT,
    EVENT_SWITCH_IN,
    EVENT_LOST,
    EVENT_LOST_TOTAL /* perf's own count at its end, which repeats the former */
} event_kind;

/* In a call chain, these say whose addresses follow. */
#define CHAIN_KERNEL ((uint64_t)-128)
#define CHAIN_USER ((uint64_t)-512)
#define CHAIN_LEAST_MARK ((uint64_t)-4095)

/* Its pointers lead into the record. */
typedef struct event {
    event_kind kind;
    uint32_t pid, tid;
    uint32_t parent_pid, parent_tid; /* the pid is 0 if a child does not have its mappings */
    uint64_t time;
    uint64_t count; /* a sample's period, or how many were lost */
    uint64_t since; /* a wait: when the copying of its stack began */
    uint64_t pc;
    bool in_kernel;
    bool has_user_mode; /* even if its registers are of no use */
    bks_span chain, stack;
    bks_registers registers;
    bks_mapping mapping; /* its path is also a thread's new name */
} event;

/* `record` includes its header. Returns false if it is too short for what it should hold. */
bool event_decode(const event_layout *layout, bks_span record, event *decoded);

/* Which event wrote the record, or 0. All the events of one recording keep that in one place. */
uint64_t event_id_of(const event_layout *layout, bks_span record);

#endif
