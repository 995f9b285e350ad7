/* A profile: each distinct stack, and how often it was seen. Its size does not depend on the number
 * of samples. Like the rest of the command, it ends the program if memory runs out. */
#ifndef BACKSTAIR_TOOL_PROFILE_TALLY_H
#define BACKSTAIR_TOOL_PROFILE_TALLY_H

#include <backstair/symbol.h>

#include "base/map.h"
#include "base/scratch.h"
#include "base/warnings.h"
#include "cli.h"

/* Valid UTF-8 without control characters. Equal texts are one object. */
typedef struct atom {
    uint32_t id; /* its index in tally.texts; 0 is the empty text */
    uint32_t length;
    char chars[];
} atom;

typedef enum frame_kind {
    FRAME_NATIVE,
    FRAME_JIT,
    FRAME_KERNEL,
    FRAME_NOTE /* no code: a thread's name, or a mark such as "[waiting]" */
} frame_kind;

typedef struct source_line {
    const atom *function, *file;
    uint32_t number;
} source_line;

/* One address in one piece of code. */
typedef struct location {
    uint32_t id; /* its index in tally.frames */
    frame_kind kind;
    bool is_void; /* its code turned out to change too fast for its name or callers to be trusted */
    uint32_t line_count; /* 0 until it is named */
    source_line *lines;  /* inlined calls first */
    const atom *module;
    uint64_t address; /* less the load bias */
} location;

typedef struct stack {
    uint64_t samples, weight;
    const location *thread; /* or NULL */
    uint32_t depth;
    uint32_t sure; /* the frames from this index outward are guessed */
    bool is_cut;
    uint32_t frames[]; /* innermost first */
} stack;

/* Start from {0}, and call tally_init(). */
typedef struct tally {
    bks_writer texts, frames, stacks; /* pointers */
    bks_map text_index, stack_index, notes;
    bks_scratch pool;
    bks_warnings warnings;
    uint64_t lost;
    bool weighs_time; /* a weight is in nanoseconds, and else in events */
    bool has_waits;
    bool has_lines, splits_threads;

    /* The stack that is being built. */
    bks_writer open; /* uint32_t */
    uint32_t sure;
} tally;

void tally_init(tally *t);
void tally_deinit(tally *t);

/* Zeroed, and freed with the tally. */
void *tally_take(tally *t, size_t size);

/* bks_map_put() that cannot fail. */
void tally_put(bks_map *map, uint64_t key, void *value);

/* Several times as fast as bks_hash_bytes(). */
uint64_t tally_hash(const void *data, size_t size);

/* Escapes `chars`, which may be NULL. */
const atom *tally_text(tally *t, const char *chars);

location *tally_new_frame(tally *t, frame_kind kind, const char *module, uint64_t address);

/* A frame without a function is named after its module. */
void tally_name_frame(tally *t, location *f, const bks_symbol *symbol);

/* The one frame of this kind that has only a name. */
const location *tally_note(tally *t, frame_kind kind, const char *name);

/* NULL unless stacks are split by thread. */
const location *tally_thread(tally *t, const char *name, uint64_t id);

static inline const location *tally_frame(const tally *t, uint32_t id) {
    return BKS_ITEMS(t->frames, location *)[id];
}

/* Build a stack by pushing its frames, innermost first, and closing it. */
static inline void tally_push_id(tally *t, uint32_t id) {
    if (t->open.capacity - t->open.size < sizeof id) {
        (void)cli_append(&t->open, sizeof id);
        t->open.size -= sizeof id;
    }
    memcpy(t->open.data + t->open.size, &id, sizeof id);
    t->open.size += sizeof id;
}

static inline void tally_push(tally *t, const location *f) { tally_push_id(t, f->id); }

static inline uint32_t tally_depth(const tally *t) {
    return (uint32_t)BKS_ITEM_COUNT(t->open, uint32_t);
}

/* The frames that are pushed from now on are guessed. */
static inline void tally_doubt(tally *t) { t->sure = (uint32_t)bks_min(t->sure, tally_depth(t)); }

/* The caller adds to its counts. */
stack *tally_close(tally *t, const location *thread, bool is_cut);

typedef struct tally_totals {
    uint64_t whole, guessed, cut;
} tally_totals;

/* Call this after the last stack. It cuts stacks at void frames, and drops those never counted. */
tally_totals tally_finish(tally *t);

/* Replaces `ids` with the stack's frames, and then the notes at its root: "[guessed]" if that is
 * wanted, "[incomplete]", and the thread. */
void tally_list_frames(tally *t, const stack *s, bool marks_guesses, bks_writer *ids);

#endif
