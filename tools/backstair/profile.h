/* Counts of folded stacks, the input of flame graph tools: "outer;inner COUNT". */
#ifndef BACKSTAIR_TOOL_PROFILE_H
#define BACKSTAIR_TOOL_PROFILE_H

#include "trace.h"

/* Start from {0}. */
typedef struct profile {
    bks_writer entries;
    size_t merged_size; /* that of `entries` when equal stacks were last merged */
} profile;

void profile_add(profile *counts, const trace_set *set);

/* These sort the stacks and free them. The second writes the member "stacks". */
void profile_print_folded(profile *counts);
void profile_print_json(profile *counts);

#endif
