/* Rows for frames that a target describes itself. */
#ifndef BKS_UNWIND_DESCRIBED_H
#define BKS_UNWIND_DESCRIBED_H

#include "unwind/walker.h"

/* Asks the describe_frame accessor, which must exist. Returns false if it declines. */
bool bks_described_row(const bks_walker *walker, bks_row *row, bks_method *method, bool *is_guess);

#endif
