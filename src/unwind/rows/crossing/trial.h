/* Tries out a row that leads out of a missing image, by walking on from where it leads. */
#ifndef BKS_UNWIND_ROWS_CROSSING_TRIAL_H
#define BKS_UNWIND_ROWS_CROSSING_TRIAL_H

#include "unwind/rows/sources.h"

/* Whether the frames from there on are those of live calls. `row` counts from the SP. It gains a
 * rule for each lost register that one of them needs, and that is found among the words which it
 * skips or follows from a table. */
bool bks_row_passes_trial(const bks_query *query, bks_row *row);

#endif
