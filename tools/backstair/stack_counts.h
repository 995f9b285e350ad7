/* Counts of folded stacks, the input of flame graph tools: "outer;inner COUNT". */
#ifndef BACKSTAIR_TOOL_STACK_COUNTS_H
#define BACKSTAIR_TOOL_STACK_COUNTS_H

#include "trace.h"

/* Start from {0}. */
typedef struct stack_counts {
    bks_writer entries;
    size_t merged_size; /* that of `entries` when equal stacks were last merged */
} stack_counts;

void stack_counts_add(stack_counts *counts, const trace_set *set);

/* These sort the stacks and free them. The second writes the member "stacks". */
void stack_counts_print_folded(stack_counts *counts);
void stack_counts_print_json(stack_counts *counts);

#endif
