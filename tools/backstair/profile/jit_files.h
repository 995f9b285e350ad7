/* What a process's perf map and jitdumps said of each address at each time. They are read as they
 * grow. A jitdump's entry has its time, if the samples go by the same clock. Any other entry is
 * known only to have been written between two looks at its file. */
#ifndef BACKSTAIR_TOOL_PROFILE_JIT_FILES_H
#define BACKSTAIR_TOOL_PROFILE_JIT_FILES_H

#include "format/perf/perf.h"
#include "profile/tally.h"

typedef struct jit_files jit_files;

typedef struct jit_entry {
    bks_perf_code code;
    const char *name;
    uint64_t earliest, latest; /* when it was written */
    uint64_t serial;
    bks_section frames; /* zeros until a walk needs it */
} jit_entry;

typedef struct jit_files_owner {
    uint64_t pid, inner_pid; /* as we see it, and as it sees itself */
    uint64_t born;           /* a time of day before its start, if it is live and that is known */
    bool is_monotonic;       /* the samples' clock */
    uint64_t (*now)(void);   /* by that clock; NULL for a recording */
} jit_files_owner;

jit_files *jit_files_create(tally *t, jit_files_owner owner);

/* A child has the code that its parent had at `time`. */
void jit_files_inherit(jit_files *child, jit_files *parent, uint64_t time);

/* Accepts NULL. */
void jit_files_release(jit_files *files);

void jit_files_add_dump(jit_files *files, const char *path);

/* Reads what is new. A recording's files are read once, and one that has long been absent is
 * looked for only now and then, or if `is_last`. */
void jit_files_look(jit_files *files, bool is_last);

/* NULL if there is no entry, or if *is_ambiguous: different ones may have held the address then. */
const jit_entry *jit_files_find(const jit_files *files, uint64_t address, uint64_t time,
                                bool *is_ambiguous);

/* An entry without a time of its own, if all that have ever held the address are alike; or NULL. */
const jit_entry *jit_files_find_sole(const jit_files *files, uint64_t address);

const location *jit_files_frame(jit_files *files, const jit_entry *entry, uint64_t address);

#endif
