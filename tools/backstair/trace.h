/* The stacks of a target's threads, walked and named. */
#ifndef BACKSTAIR_TOOL_TRACE_H
#define BACKSTAIR_TOOL_TRACE_H

#include <backstair/symbol.h>
#include <backstair/unwind.h>

#include "base/scratch.h"
#include "cli.h"
#include "exceptions.h"

typedef struct trace_frame {
    uint64_t pc;
    const bks_symbol *symbol; /* the innermost; NULL in raw mode */
    bks_method method;
    bool at_return_address, guessed;
    bks_target *process;             /* of a user frame in a kernel's task, and otherwise NULL */
    struct story_boundary *boundary; /* what interrupted it, or NULL */
} trace_frame;

typedef struct trace {
    bks_thread thread;
    trace_frame *frames;
    size_t frame_count;
    bks_stop stop;
    const char *stop_detail;
    uint64_t stop_address;
    bool has_outer_frame;
    uint64_t outer_pc, outer_sp;
    bks_target *process; /* that of its user frames, or NULL */
    /* With grouping, the next thread whose stack is the same. Only the first is listed. */
    struct trace *twin;
    bool is_twin;
} trace;

typedef struct trace_set {
    bks_target *target;
    trace *traces; /* crashed threads first */
    size_t count;
    bks_scratch names; /* the symbols of user frames */
    bool is_quiet;     /* as requested */
} trace_set;

typedef struct trace_request {
    cli_list threads; /* IDs or names; none means all */
    uint64_t max_frames;
    unsigned walk_flags;
    bool enters_user_mode;
    bool only_running;
    bool is_quiet; /* shows no progress */
} trace_request;

/* One whose state is not known may be. */
static inline bool trace_is_running(const bks_thread *thread) {
    return !thread->state || !strcmp(thread->state, "running");
}

trace_set trace_collect(bks_target *target, const trace_request *request);
/* It leaves out user frames; see user_names.h. */
void trace_symbolize(trace_set *set, bks_symbolizer *symbolizer);
/* Ends the program with a message if memory runs out. */
const bks_symbol *trace_find_symbol(bks_symbolizer *symbolizer, uint64_t address);
void trace_group(trace_set *set);
void trace_free(trace_set *set);

/* The frame's symbol. In raw mode it is made in `storage`, and has only the module. */
const bks_symbol *trace_symbol(const trace_set *set, const trace_frame *frame, bks_symbol *storage);

/* Such as "SIGSEGV", or NULL. */
const char *trace_signal_name(const bks_thread *thread);

/* A module's name without its folders. */
const char *trace_module_label(const bks_symbol *symbol);

/* Whether it is the innermost of a kernel task's user frames. */
static inline bool trace_is_user_entry(const trace *t, const trace_frame *frame) {
    return frame->process && (frame == t->frames || !frame[-1].process);
}

/* Whether a signal, an interrupt or an exception stopped the frame, and its handler lies above. */
static inline bool trace_is_interrupted(const trace *t, const trace_frame *frame) {
    return frame > t->frames && frame < t->frames + t->frame_count && !frame->at_return_address &&
           (frame->boundary || !trace_is_user_entry(t, frame));
}

typedef struct trace_style {
    bool has_colour, shortens_names, folds;
} trace_style;

void trace_print_text(const trace_set *set, trace_style chosen);

/* Prints a thread's ID and, unless it is NULL, its name in quotes. */
void trace_print_identity(uint64_t id, const char *name);

/* Writes the member "threads". */
void trace_print_json(const trace_set *set);

#endif
