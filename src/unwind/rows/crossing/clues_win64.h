/* What Windows and its calling convention leave on a stack, whichever image wrote it. */
#ifndef BKS_UNWIND_ROWS_CROSSING_CLUES_WIN64_H
#define BKS_UNWIND_ROWS_CROSSING_CLUES_WIN64_H

#include "unwind/rows/sources.h"

/* The row to the code that an exception interrupted, if Windows left its registers at `address`. */
bool bks_exception_context_row(const bks_query *query, uint64_t address, bks_row *row);

/* The size of the CONTEXT at `address`, if there is one whose call has not ended; or 0. */
size_t bks_captured_context_size(const bks_walker *walker, uint64_t address);

/* If the walker has just left a catch block: the SP of the function that this is part of; or 0. */
uint64_t bks_catching_sp(const bks_walker *walker);

/* The value of the walker's frame register `slot` if the frame has not grown since its prolog; or
 * 0. */
uint64_t bks_least_frame_register(const bks_walker *walker, unsigned slot, bool *may_have_grown);

#endif
