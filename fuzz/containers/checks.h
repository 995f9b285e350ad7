/* What must hold for any file or dump, however damaged. */
#ifndef BKS_FUZZ_CONTAINERS_CHECKS_H
#define BKS_FUZZ_CONTAINERS_CHECKS_H

#include <backstair/symbol.h>

#include "containers/sandbox.h"
#include "support/fuzz.h"

/* A failure has a message and the same status in `error`, which this clears for the next call. No
 * input is large enough to use up memory. Returns whether the call succeeded. */
bool check_outcome(bks_status status, bks_error *error);

void check_within(bks_span part, bks_span whole);

/* These open SANDBOX_INPUT. */
void check_tables_of_input(void);
void check_stack_map_of_input(void);

/* Returns whether the address has a name. */
bool check_symbol(bks_symbolizer *symbolizer, uint64_t address);

/* Walks and names each thread, and visits each module and region. Returns a hash of the traces. */
uint64_t check_target(bks_target *target);

#endif
